apiVersion: v1
kind: Namespace
metadata:
  name: moorline-hub
  labels: {pod-security.kubernetes.io/enforce: restricted}
