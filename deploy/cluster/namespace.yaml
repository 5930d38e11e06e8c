# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: v1
kind: Namespace
metadata:
  name: moorline-system
  labels:
    app.kubernetes.io/part-of: moorline
    pod-security.kubernetes.io/enforce: privileged  # for the node driver
