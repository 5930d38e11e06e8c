apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: access}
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
              name: access
              type: vlan
              master: eth0
              vlanId: 300
              ipam: {type: whereabouts, range: 10.30.0.0/24}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway}
spec:
  replicas: 2
  selector: {matchLabels: {app: gateway}}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata: {labels: {app: gateway}}
    spec:
      schedulerName: moorline
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [edge-a-1]}]
      resourceClaims: [{name: net, resourceClaimTemplateName: access}]
      containers:
      - name: main
        image: busybox:1.37
        command: [sleep, infinity]
        resources: {requests: {cpu: 500m, memory: 256Mi}}
