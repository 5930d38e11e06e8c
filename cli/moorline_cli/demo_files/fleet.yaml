# Three simulated clusters. Each node's driver publishes the NICs that its annotation names.
apiVersion: moorline.dev/v1alpha1
kind: Cluster
metadata: {name: core, labels: {tier: core}}
---
apiVersion: v1
kind: Node
metadata:
  name: core-1
  labels: {moorline.dev/cluster: core, kubernetes.io/hostname: core-1}
  annotations: {moorline.dev/simulated-links: eth0}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: core-2
  labels: {moorline.dev/cluster: core, kubernetes.io/hostname: core-2}
  annotations: {moorline.dev/simulated-links: eth0}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: moorline.dev/v1alpha1
kind: Cluster
metadata: {name: edge-a, labels: {tier: edge}}
---
apiVersion: v1
kind: Node
metadata:
  name: edge-a-1
  labels: {moorline.dev/cluster: edge-a, kubernetes.io/hostname: edge-a-1}
  annotations: {moorline.dev/simulated-links: eth0}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: edge-a-2
  labels: {moorline.dev/cluster: edge-a, kubernetes.io/hostname: edge-a-2}
  annotations: {moorline.dev/simulated-links: eth0}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: moorline.dev/v1alpha1
kind: Cluster
metadata: {name: edge-b, labels: {tier: edge}}
---
apiVersion: v1
kind: Node
metadata:
  name: edge-b-1
  labels: {moorline.dev/cluster: edge-b, kubernetes.io/hostname: edge-b-1}
  annotations: {moorline.dev/simulated-links: eth0}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: edge-b-2
  labels: {moorline.dev/cluster: edge-b, kubernetes.io/hostname: edge-b-2}
  annotations: {moorline.dev/simulated-links: eth0}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: backhaul}
spec: {cidr: 10.20.0.0/24, gateway: 10.20.0.1}
---
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: backhaul-v6}
spec: {cidr: "fd00:20::/64"}
---
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: access}
spec: {cidr: 10.30.0.0/24}
---
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: probes}
spec: {cidr: 10.40.0.0/29, rangeEnd: 10.40.0.3}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: fronthaul
  labels: {moorline.dev/cluster: edge-b}
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "0"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "4"
    capacity.cluster-autoscaler.kubernetes.io/cpu: "16"
    capacity.cluster-autoscaler.kubernetes.io/memory: 64Gi
spec: {replicas: 0}
---
apiVersion: moorline.dev/v1alpha1
kind: DeviceTemplate
metadata: {name: fronthaul}
spec:
  interfaces: [{name: eth1}]
