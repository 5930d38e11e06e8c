apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: fronthaul}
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
              name: fronthaul
              type: vlan
              master: eth1
              vlanId: 400
              ipam: {type: whereabouts, range: 10.30.0.0/24}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: radio}
spec:
  replicas: 2
  selector: {matchLabels: {app: radio}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata: {labels: {app: radio}}
    spec:
      schedulerName: moorline
      resourceClaims: [{name: net, resourceClaimTemplateName: fronthaul}]
      containers:
      - name: main
        image: busybox:1.37
        command: [sleep, infinity]
        resources: {requests: {cpu: 500m, memory: 256Mi}}
