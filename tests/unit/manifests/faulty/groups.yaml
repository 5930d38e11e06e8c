apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: wrong
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "5"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "2"  # error: at least 5
    cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime: soon  # error: a duration
    capacity.cluster-autoscaler.kubernetes.io/cpu: many  # error: not a quantity
    capacity.cluster-autoscaler.kubernetes.io/memory: 16GB  # error: not a quantity
    capacity.cluster-autoscaler.kubernetes.io/maxpods: "10"  # error: maxPods
    capacity.cluster-autoscaler.kubernetes.io/labels: rack  # error: KEY=VALUE
    capacity.cluster-autoscaler.kubernetes.io/taints: a=b  # error: EFFECT
    capacity.cluster-autoscaler.kubernetes.io/gpu-count: "2"  # warning: without gpu-type
    capacity.cluster-autoscaler.kubernetes.io/colour: red  # warning: no effect
    moorline.dev/priority: high  # error: whole number
    example.com/cpu: anything
    machinedeployment.clusters.x-k8s.io/revision: "3"
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: misspelt
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "0"
    cluster.x-k8s.io/cluster-api-autoscaler-nodegroup-max-size: "2"  # error: node-group-max-size
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: fixed}  # warning: will not be scaled
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: unknown-size
  annotations:  # warning: cpu and memory are not known
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "2"
---
apiVersion: moorline.dev/v1alpha1
kind: DeviceTemplate
metadata: {name: wrnog}  # warning: did you mean 'wrong'
spec:
  interfaces:
  - name: eth0
    capabilities: [vlan, macvaln]  # error: did you mean 'macvlan'
    vlans: 1-5000  # error: not a VLAN id
  - name: eth1
    vlans: 9-2  # error: lower to a higher
---
apiVersion: moorline.dev/v1  # error: use moorline.dev/v1alpha1
kind: DeviceTemplate
metadata: {name: fixed}
---
apiVersion: v1
kind: Node
metadata: {name: n1}
spec: {taints: [{key: a, effect: NoShedule}]}  # error: not one of NoSchedule
