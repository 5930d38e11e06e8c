apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: backhaul}
spec:
  spec:
    devices:
      requests:
      - name: net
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
              name: backhaul
              type: vlan
              master: eth0
              vlanId: 200
              ipam:
                type: whereabouts
                ipRanges: [{range: 10.20.0.0/24}, {range: "fd00:20::/64"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: router}
spec:
  replicas: 6
  selector: {matchLabels: {app: router}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata: {labels: {app: router}}
    spec:
      schedulerName: moorline
      resourceClaims: [{name: net, resourceClaimTemplateName: backhaul}]
      containers:
      - name: main
        image: busybox:1.37
        command: [sleep, infinity]
        resources: {requests: {cpu: 500m, memory: 256Mi}}
