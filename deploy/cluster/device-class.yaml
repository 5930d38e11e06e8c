# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: cni.networking.x-k8s.io, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  selectors:
  - cel: {expression: device.driver == "cni.dra.networking.x-k8s.io"}
