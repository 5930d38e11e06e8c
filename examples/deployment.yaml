# Two gateways, each alone on VLAN 310 of its node. For kubectl, on a cluster that takes Subnets, or `moorline apply`.
#   moorline apply -f examples/deployment.yaml --wait 30
#   moorline get pods -l app=n6-gateway -o wide
#   moorline delete -f examples/deployment.yaml
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: n6}
spec: {cidr: 198.51.100.0/24, gateway: 198.51.100.1}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: n6}
spec:
  spec:
    devices:
      requests:
      - name: n6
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
              name: n6
              type: vlan
              master: eth0
              vlanId: 310
              ipam: {type: whereabouts, range: 198.51.100.0/24}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: n6-gateway}
spec:
  replicas: 2
  selector: {matchLabels: {app: n6-gateway}}
  strategy:
    # By default a new pod starts before an old one stops. With the VLAN taken on every node, each would wait for the other.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata: {labels: {app: n6-gateway}}
    spec:
      schedulerName: moorline
      resourceClaims: [{name: n6, resourceClaimTemplateName: n6}]
      containers:
      - {name: gateway, image: "busybox:1.37", command: [sleep, infinity]}
