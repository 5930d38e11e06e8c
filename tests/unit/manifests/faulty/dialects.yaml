apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: sound}
spec:
  config: '{"type": "macvlan", "master": "eth0", "ipam": {"type": "whereabouts", "range": "10.30.0.0/16"}}'
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: nested}
spec:
  config: '{"type": "macvlan", "master": "eth0", "ipam": {"type": "whereabouts", "range": "10.30.1.0/24"}}'  # error: overlaps the range 10.30.0.0/16
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: sriov}
spec:
  config: '{"type": "sriov"}'
---
apiVersion: v1
kind: Pod
metadata:
  name: fast
  annotations:
    k8s.v1.cni.cncf.io/networks: sriov  # error: needs Multus and a managed namespace: plugin type 'sriov' is not supported
spec: {containers: [{name: c}]}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: anywhere}
spec:
  config: '{"type": "macvlan"}'  # warning: Multus takes the NIC of the default route
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: twice}
spec:
  config: '{"type": "vlan", "vlanId": 1, "vlanId": 2}'  # warning: 'vlanId' is repeated, and the last one counts
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: user}
spec:
  replicas: 100000
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: sound, twice@x, absent@y  # error: default/absent needs its NetworkAttachmentDefinition
    spec: {containers: [{name: c}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: hopeful
  annotations:
    k8s.v1.cni.cncf.io/networks: sounds  # warning: did you mean 'sound'
spec: {containers: [{name: c}]}
---
apiVersion: whereabouts.cni.cncf.io/v1alpha1
kind: IPPool
metadata: {name: pool}
spec:
  range: 10.31.0.0/24
  allocations:
    "300": {}  # error: not an offset
    "x": {}  # error: not an offset
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceSlice
metadata: {name: links}
spec:
  driver: cni.dra.networking.x-k8s.io
  nodeName: n2
  devices:
  - name: good
    basic: {attributes: {subnet: {string: 10.32.0.0/24}}}
  - name: bad
    basic:
      attributes:
        subnet: {string: 10.33.0.0/40}  # error: not a CIDR
  - name: eth0
    basic:
      capacities: [{name: vlan, slice: [five]}]  # error: not a VLAN id
  - name: eth1
    basic:
      attributes:
        vlanIds: {string: 300-100}  # error: lower to a higher
        mtu: {int: big}  # error: expected a whole number
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaim
metadata: {name: proposed}
spec:
  devices:
    requests:
    - name: uplink
      deviceClassName: cni.networking.x-k8s.io
      consumption:
      - selector:
        - cel:
            expression: device.attributes["cni.dra.networking.x-k8s.io"].capabilities.has("vlan") &&  # error: does not compile
          capacity:
            vlan: "121"  # error: contradicts its CNI config
      - selector:  # error: does not take 3 address
        - cel:
            expression: device.attributes["whereabouts.k8s.cni.cncf.io"].subnet == "10.32.0.0/24"
          capacity: {ips: 3}
      - capacity:
          vlan: 0  # error: not a VLAN id
          vlans: 7  # error: unknown capacity
    config:
    - requests: [uplink]
      opaque:
        driver: cni.dra.networking.x-k8s.io
        parameters: {config: {type: vlan, vlanId: 120, ipam: {type: whereabouts, range: 10.32.0.0/24}}}
