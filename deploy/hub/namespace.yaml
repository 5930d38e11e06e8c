# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: v1
kind: Namespace
metadata:
  name: moorline-hub
  labels:
    app.kubernetes.io/part-of: moorline
    pod-security.kubernetes.io/enforce: restricted
