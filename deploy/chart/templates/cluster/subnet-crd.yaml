{{- if ne .Values.mode "hub" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: subnets.moorline.dev, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  group: moorline.dev
  scope: Cluster
  names: {kind: Subnet, plural: subnets, singular: subnet}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: CIDR, type: string, jsonPath: .spec.cidr}
    - {name: Network, type: string, jsonPath: .spec.network, priority: 1}
    - {name: Total, type: string, jsonPath: .status.total}
    - {name: Used, type: string, jsonPath: .status.used}
    - {name: Free, type: string, jsonPath: .status.free}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Kept, type: string, jsonPath: .status.kept}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: A block of addresses that Moorline may lease to pods.
        required: [spec]
        properties:
          spec:
            type: object
            required: [cidr]
            properties:
              cidr: {type: string, description: Its first and last address are never handed out.}
              rangeStart: {type: string, description: The lowest address to hand out.}
              rangeEnd: {type: string, description: The highest address to hand out.}
              exclude:
                type: array
                items: {type: string}
                description: Addresses, CIDRs or FIRST-LAST ranges that this Subnet does not hand out.
              reserved:
                type: array
                items: {type: string}
                description: Like exclude, but withheld from every Subnet of the network.
              gateway: {type: string, description: Never handed out.}
              network: {type: string, description: The address space. Equal addresses may exist in different ones.}
              clusters: {type: array, items: {type: string}, description: Only these clusters may use it.}
              namespaces: {type: array, items: {type: string}, description: Only these namespaces may use it.}
              maxPerNamespace:
                type: integer
                minimum: 1
                description: How many addresses each namespace may have, in all clusters together.
              nodes: {type: array, items: {type: string}, description: "Only these nodes reach it: NODE or CLUSTER/NODE."}
              nodeSelector:
                type: object
                additionalProperties: {type: string}
                description: Only nodes with these labels reach it.
          status:
            type: object
            {{- include "moorline.readyStatus" (include "moorline.unreadByIpam" .) | nindent 12 }}
              total: {x-kubernetes-int-or-string: true}
              used: {x-kubernetes-int-or-string: true}
              kept: {type: integer}
              free: {x-kubernetes-int-or-string: true}
{{- end }}
