# A signalling gateway on VLAN 120, in the syntax proposed for the CNI DRA driver.
#   moorline plan -f examples/proposed-syntax.yaml
apiVersion: resource.k8s.io/v1beta1
kind: ResourceSlice
metadata: {name: worker-1-links}
spec:
  driver: cni.dra.networking.x-k8s.io
  nodeName: worker-1
  devices:
  - name: eth0
    basic:
      attributes:
        name: {string: eth0}
        capabilities: {string: [vlan, ipvlan]}
      capacities:
      - {name: vlan, slice: [100, 110]}  # the ids that are already taken
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceSlice
metadata: {name: worker-1-ranges}
spec:
  driver: cni.dra.networking.x-k8s.io
  nodeName: worker-1
  devices:
  - name: signalling
    basic:
      attributes:
        subnet: {string: 192.0.2.0/26}
      capacities:
      - {name: ips, count: 40}  # the first 40 usable addresses
  - name: signalling-v6
    basic:
      attributes:
        subnet: {string: "2001:db8:120::/64"}
      capacities:
      - {name: ips, count: 1000}
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaim
metadata: {name: signalling}
spec:
  devices:
    requests:
    - name: uplink
      deviceClassName: cni.networking.x-k8s.io
      consumption:
      - selector:
        - cel:
            expression: device.attributes["cni.dra.networking.x-k8s.io"].capabilities.has("vlan")
          capacity: {vlan: "120"}
      - selector:
        - cel:
            expression: device.attributes["whereabouts.k8s.cni.cncf.io"].subnet == "192.0.2.0/26"
          capacity: {ips: 2}
      - selector:
        - cel:
            expression: device.attributes["whereabouts.k8s.cni.cncf.io"].subnet == "2001:db8:120::/64"
          capacity: {ips: 1}
    config:
    - requests: [uplink]
      opaque:
        driver: cni.dra.networking.x-k8s.io
        parameters:
          apiVersion: cni.networking.x-k8s.io/v1alpha1
          kind: CNI
          ifName: sig0
          config:
            cniVersion: 1.0.0
            name: signalling
            type: vlan
            master: eth0
            vlanId: 120
            ipam:
              type: whereabouts
              ipRanges:  # one address for each entry
              - range: 192.0.2.0/26
              - range: 192.0.2.0/26
              - range: 2001:db8:120::/64
---
apiVersion: v1
kind: Pod
metadata: {name: signalling-gateway}
spec:
  resourceClaims: [{name: signalling, resourceClaimName: signalling}]
  containers:
  - {name: gateway, image: "busybox:1.37", command: [sleep, infinity]}
