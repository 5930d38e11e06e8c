apiVersion: v1
kind: Node
metadata:
  name: n1
  labels:
    kubernetes.io/hostname: n1
spec: {}
status:
  allocatable:
    cpu: '8'
    memory: 32Gi
    pods: '110'
  capacity:
    cpu: '8'
    memory: 32Gi
    pods: '110'
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: n1-nics
  labels: {}
spec:
  driver: cni.dra.networking.x-k8s.io
  pool:
    name: n1/nics
    generation: 1
    resourceSliceCount: 1
  nodeName: n1
  devices:
  - name: eth0
    attributes:
      kind:
        string: nic
      name:
        string: eth0
      supportsBridge:
        bool: true
      supportsHostDevice:
        bool: true
      supportsIpvlan:
        bool: false
      supportsMacvlan:
        bool: true
      supportsVlan:
        bool: true
      vlanIds:
        string: 1-4094
    allowMultipleAllocations: true
---
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata:
  name: net
spec:
  cidr: 10.1.0.0/24
  gateway: 10.1.0.1
