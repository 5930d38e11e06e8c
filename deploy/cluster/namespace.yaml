apiVersion: v1
kind: Namespace
metadata:
  name: moorline-system
  labels: {pod-security.kubernetes.io/enforce: privileged}  # for the node driver
