# A step of uninstalling: apply it once the node driver's DaemonSet is gone. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- cleanup.yaml
labels:
- pairs: {app.kubernetes.io/part-of: moorline}
  includeTemplates: true
images:
- {name: moorline, newTag: 0.1.0}
