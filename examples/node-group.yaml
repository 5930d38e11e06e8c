# An empty Cluster API group whose nodes will have eth0 and two GPUs.
#   moorline plan -f examples/node-group.yaml -f examples/vlan-pod.yaml    # exits 1: the pod needs a new node
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: workers
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "0"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "10"
    capacity.cluster-autoscaler.kubernetes.io/cpu: "16"
    capacity.cluster-autoscaler.kubernetes.io/memory: 64Gi
spec: {replicas: 0}
---
apiVersion: moorline.dev/v1alpha1
kind: DeviceTemplate
metadata: {name: workers}
spec:
  interfaces: [{name: eth0, capabilities: [vlan, macvlan], vlans: 100-399}]
  slices:
  - driver: gpu.example.com
    devices:
    - {name: gpu-0, attributes: {model: {string: a100}}}
    - {name: gpu-1, attributes: {model: {string: a100}}}
