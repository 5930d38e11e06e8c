{{- if ne .Values.mode "hub" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: vlanpools.moorline.dev, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  group: moorline.dev
  scope: Cluster
  names: {kind: VlanPool, plural: vlanpools, singular: vlanpool}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: VLANs, type: string, jsonPath: .spec.vlans}
    - {name: Namespaces, type: string, jsonPath: .spec.namespaces}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: VLAN ids that only some namespaces may use.
        required: [spec]
        properties:
          spec:
            type: object
            required: [vlans, namespaces]
            properties:
              vlans: {x-kubernetes-int-or-string: true, description: "Ids and ranges, such as 300-310,400."}
              namespaces:
                type: array
                minItems: 1
                items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                description: Only these namespaces may use the ids.
              clusters: {type: array, items: {type: string}, description: The pool holds only in these clusters.}
              parents: {type: array, items: {type: string}, description: The pool holds only on these NICs.}
          status:
            type: object
            {{- include "moorline.readyStatus" (include "moorline.unreadByIpam" .) | nindent 12 }}
{{- end }}
