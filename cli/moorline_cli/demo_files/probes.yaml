apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: probes}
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
              name: probes
              type: macvlan
              master: eth0
              ipam: {type: whereabouts, range: 10.40.0.0/29}
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: probe-0, labels: {app: probe}}
  spec: &probe
    schedulerName: moorline
    resourceClaims: [{name: net, resourceClaimTemplateName: probes}]
    containers:
    - name: main
      image: busybox:1.37
      command: [sleep, infinity]
      resources: {requests: {cpu: 500m, memory: 256Mi}}
- apiVersion: v1
  kind: Pod
  metadata: {name: probe-1, labels: {app: probe}}
  spec: *probe
- apiVersion: v1
  kind: Pod
  metadata: {name: probe-2, labels: {app: probe}}
  spec: *probe
- apiVersion: v1
  kind: Pod
  metadata: {name: probe-3, labels: {app: probe}}
  spec: *probe
