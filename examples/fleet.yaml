# Two small clusters, to plan on or to run. The other examples' `apply` and `get` commands need them running.
#   moorline up -f examples/fleet.yaml
#   moorline get clusters    # in a second terminal
apiVersion: moorline.dev/v1alpha1
kind: Cluster
metadata: {name: east, labels: {tier: edge}}
---
apiVersion: v1
kind: Node
metadata: {name: east-1, labels: {moorline.dev/cluster: east}}
status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: east-1-nics, labels: {moorline.dev/cluster: east}}
spec:
  driver: cni.dra.networking.x-k8s.io
  nodeName: east-1
  pool: {name: east-1/nics, generation: 1, resourceSliceCount: 1}
  devices:
  - name: eth0
    attributes: {supportsVlan: {bool: true}, vlanIds: {string: 100-399}, takenVlanIds: {string: "100"}}
  - name: eth1
    attributes: {supportsMacvlan: {bool: true}}
---
apiVersion: v1
kind: Node
metadata: {name: west-1, labels: {moorline.dev/cluster: west}}
status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: west-1-nics, labels: {moorline.dev/cluster: west}}
spec:
  driver: cni.dra.networking.x-k8s.io
  nodeName: west-1
  pool: {name: west-1/nics, generation: 1, resourceSliceCount: 1}
  devices: [{name: eth0}, {name: eth1}]  # a NIC that names no plugin type or VLAN id offers them all
