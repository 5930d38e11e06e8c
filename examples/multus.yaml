# A Multus and whereabouts set-up. In a managed namespace its definitions and workloads run as they are: see docs/tasks/migrate.md.
# `convert` prints it as claims, and `plan` and `apply` take it too.
#   moorline check -f examples/multus.yaml
#   moorline convert -f examples/multus.yaml
#   moorline plan -f examples/fleet.yaml -f examples/multus.yaml
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: storage}
spec:
  config: |
    {"cniVersion": "1.0.0", "type": "macvlan", "master": "eth1",
     "ipam": {"type": "whereabouts", "range": "198.51.100.0/24", "range_start": "198.51.100.10", "log_level": "debug"}}
---
# Addresses that whereabouts has given to pods that are still running.
apiVersion: whereabouts.cni.cncf.io/v1alpha1
kind: IPPool
metadata: {name: 198.51.100.0-24, namespace: kube-system}
spec:
  range: 198.51.100.0/24
  allocations:
    "10": {id: 4f1c, podref: default/old-backup-0, ifname: net1}
    "12": {id: 9b27, podref: default/old-backup-1, ifname: net1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: backup}
spec:
  replicas: 2
  selector: {matchLabels: {app: backup}}
  template:
    metadata:
      labels: {app: backup}
      annotations: {k8s.v1.cni.cncf.io/networks: storage}
    spec:
      containers:
      - {name: backup, image: "busybox:1.37", command: [sleep, infinity]}
