# A pod on VLAN 300 with one address.
#   moorline plan -f examples/fleet.yaml -f examples/vlan-pod.yaml
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: n3}
spec: {cidr: 203.0.113.0/24, gateway: 203.0.113.1}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: n3}
spec:
  spec:
    devices:
      requests:
      - name: n3
        exactly: {deviceClassName: cni.networking.x-k8s.io}
      config:
      - opaque:
          driver: cni.dra.networking.x-k8s.io
          parameters:
            apiVersion: cni.networking.x-k8s.io/v1alpha1
            kind: CNI
            ifName: net1
            config:
              cniVersion: 1.0.0
              name: n3
              type: vlan
              master: eth0
              vlanId: 300
              ipam: {type: whereabouts, range: 203.0.113.0/24}
---
apiVersion: v1
kind: Pod
metadata: {name: upf}
spec:
  schedulerName: moorline
  resourceClaims: [{name: n3, resourceClaimTemplateName: n3}]
  containers:
  - {name: upf, image: "busybox:1.37", command: [sleep, infinity]}
