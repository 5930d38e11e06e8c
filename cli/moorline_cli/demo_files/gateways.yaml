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
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: gateway-0, labels: {app: gateway}}
  spec: &gateway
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
- apiVersion: v1
  kind: Pod
  metadata: {name: gateway-1, labels: {app: gateway}}
  spec: *gateway
