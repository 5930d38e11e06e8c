apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: lab}
spec:
  config: |
    {"cniVersion": "1.0.0", "type": "macvlan", "master": {{ toJson .Values.nic }},
     "ipam": {"type": "whereabouts", "range": "192.0.2.0/24", "range_start": "192.0.2.10", "range_end": "192.0.2.12"}}
