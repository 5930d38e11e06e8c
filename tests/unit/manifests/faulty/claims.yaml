# No pod uses these.
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: net}
spec: {cidr: 10.10.0.0/24, rangeEnd: 10.10.0.99}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec: {selectors: [{cel: {expression: 'device.driver == "gpu.example.com"'}}]}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: broken}
spec:
  selectors:
  - cel: {expression: 'device.driver =='}  # error: does not compile
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpus}
spec:
  driver: gpu.example.com
  nodeName: n1
  pool: {name: n1, resourceSliceCount: 1}
  devices: [{name: gpu-0, attributes: {model: {string: a100}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpus}
spec:
  devices:
    requests:
    - name: a
      exactly:
        deviceClassName: gpu
        cuont: 2  # error: did you mean 'count'
        allocationMode: Some  # error: 'Some' is not supported
        selectors:
        - cel:
            expression: device.attributes["gpu.example.com"].model = "a100"  # error: does not compile
        - cel:
            expression: device.driver  # error: not true or false
        - cel:
            expression: device.atributes["gpu.example.com"].model == "a100"  # error: did you mean 'attributes'
        - cel:
            expression: device.attributes["gpu.example.com"].modle == "a100"  # error: did you mean 'model'
        - cel:
            expression: lists.range(9000).all(a, lists.range(900000).size() > 0)  # error: too costly
        - {}  # error: only CEL
    - name: b
      firstAvailable:
      - {name: one, deviceClassName: broken}
      - {name: two, deviceClassName: gpus}  # warning: did you mean 'gpu'
    - name: a  # error: needs its own name
      exactly: {deviceClassName: gpu}
    constraints:
    - requests: [a]  # error: one of matchAttribute
    - matchAttribute: gpu.example.com/model
      requests:
      - b/one
      - c  # error: names request 'c'
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: contradictions}
spec:
  spec:
    devices:
      requests:
      - name: a
        exactly:
          deviceClassName: cni.networking.x-k8s.io
          adminAccess: true  # error: adminAccess is not supported
          count: 2  # error: count must be 1
          selectors:
          - cel:
              expression: device.attributes["cni.dra.networking.x-k8s.io"].vlanId == 301  # error: contradicts
          - cel:
              expression: device.attributes["cni.dra.networking.x-k8s.io"].name == "eth1"  # error: contradicts
          - cel:
              expression: device.attributes["cni.dra.networking.x-k8s.io"].mtuu > 1500  # warning: did you mean 'mtu'
      - name: b
        exactly:  # error: the subnets or address counts differ
          deviceClassName: cni.networking.x-k8s.io
          selectors: [{cel: {expression: 'device.attributes["whereabouts.k8s.cni.cncf.io"].subnet == "10.99.0.0/24"'}}]
      - name: c
        exactly: {deviceClassName: cni.networking.x-k8s.io}  # error: needs one CNI config
      - name: d
        exactly:  # error: 'net1' is used twice
          deviceClassName: cni.networking.x-k8s.io
          selectors:  # the fleet's Subnet may be so
          - cel: {expression: 'device.attributes["whereabouts.k8s.cni.cncf.io"].subnet == "10.20.1.0/24"'}
          - cel: {expression: 'device.attributes["labels.moorline.dev"].rack == "a"'}
      config:
      - requests: [a]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters: {ifName: net1, config: {type: vlan, master: eth0, vlanId: 300}}
      - requests: [b]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            ifName: eth0  # error: the pod's own network
            config:
              type: macvlan
              ipam:
                type: whereabouts
                gateway: 10.77.0.1  # warning: in none of the ranges
                ipRanges:
                - range: 10.11.0.0/24  # warning: no Subnet in the files
                - {range: 10.10.0.0/24, range_start: 10.10.0.200}  # warning: none of its addresses
                - {range: 10.10.0.0/24, exclude: [10.10.0.0/16]}  # error: leave no address
                addresses:
                - address: 192.0.2.1/24
                - address: 192.0.2.1/24  # error: also asked for
      - requests: [d]
        opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            ifName: net1
            config: {type: macvlan, ipam: {type: whereabouts, range: 10.20.0.0/16}}  # warning: no Subnet in the files
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaim
metadata: {name: bad-config}
spec:
  devices:
    requests: [{name: a, deviceClassName: cni.networking.x-k8s.io}]
    config:
    - opaque:
        driver: cni.dra.networking.x-k8s.io
        parameters:
          ifName: far-too-long-for-linux  # error: not an interface name
          ifname: x  # error: unknown field
          config:
            plugins:
            - type: vlan
              mastre: eth0  # error: did you mean 'master'
              vlanId: 5000  # error: not a VLAN id
              linkInContainer: true  # error: not supported
              ipam:
                type: whereabouts
                gatway: 10.10.0.1  # error: did you mean 'gateway'
                ipRanges:
                - range: 10.10.0.0  # error: needs a prefix length
                  range_end: ten  # error: not an IP address
                - range: 10.10.0.0/24
                  range_start: 10.11.0.1  # error: outside
                  exclude: [x]  # error: not an IP address
                - rnage: 10.10.0.0/24  # error: did you mean 'range'
                routes: [{dst: default}]  # error: not a CIDR
            - type: macvlan  # error: only the first plugin
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: addresses}
spec:
  devices:
    requests:
    - name: a
      exactly:
        deviceClassName: cni.networking.x-k8s.io
        selectors:
        - cel: {expression: 'device.attributes["whereabouts.k8s.cni.cncf.io"].subnt == ""'}  # error: did you mean 'subnet'
    - {name: b, exactly: {deviceClassName: cni.networking.x-k8s.io}}  # error: has no range
    - {name: c, exactly: {deviceClassName: cni.networking.x-k8s.io}}  # error: has no range
    - {name: d, exactly: {deviceClassName: cni.networking.x-k8s.io}}  # error: VLAN 5 on eth0 is used twice
    - {name: e, exactly: {deviceClassName: cni.networking.x-k8s.io}}  # error: needs one CNI config
    config:
    - requests: [a, d]
      opaque:
        driver: cni.dra.networking.x-k8s.io
        parameters: {config: {type: vlan, master: eth0, vlanId: 5, ipam: {type: whereabouts, range: 10.10.0.0/24}}}
    - requests: [b, c]
      opaque: {driver: cni.dra.networking.x-k8s.io, parameters: {config: {type: macvlan, ipam: {type: whereabouts}}}}
---
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: rule}
spec:
  deviceSelector:
    selectors:
    - cel: {expression: "device.driver =="}  # error: the selector
  taint: {key: example.com/broken, effect: NoSchedul}  # error: is not one of NoSchedule, NoExecute, None
