{{- if ne .Values.mode "hub" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: devicetemplates.moorline.dev, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  group: moorline.dev
  scope: Namespaced
  names: {kind: DeviceTemplate, plural: devicetemplates, singular: devicetemplate}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Interfaces, type: string, jsonPath: '.spec.interfaces[*].name'}
    - {name: Drivers, type: string, jsonPath: '.spec.slices[*].driver'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
    schema:
      openAPIV3Schema:
        type: object
        description: The devices of each new node of the Cluster API group with this name and namespace.
        required: [spec]
        properties:
          spec:
            type: object
            properties:
              interfaces:
                type: array
                description: The NICs that Moorline's node driver will offer.
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, minLength: 1}
                    capabilities:
                      type: array
                      description: The CNI plugin types that work on it. By default, all.
                      items: {type: string}
                    vlans:
                      type: string
                      description: The VLAN ids that it offers, such as 100-199,300. By default, all.
                      pattern: '^[0-9 ,-]*$'
              slices:
                type: array
                description: Other drivers' devices. Each entry is a pool of its own.
                items:
                  type: object
                  required: [driver]
                  properties:
                    driver: {type: string, minLength: 1}
                    devices:
                      type: array
                      description: As in a ResourceSlice of resource.k8s.io/v1.
                      items:
                        type: object
                        required: [name]
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          name: {type: string}
                    sharedCounters:
                      type: array
                      description: As in a ResourceSlice of resource.k8s.io/v1.
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
          status:
            type: object
            {{- include "moorline.readyStatus" "No agent has read this yet. Only one that scales node groups does." | nindent 12 }}
{{- end }}
