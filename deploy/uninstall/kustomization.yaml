# Cleans nodes that were down during an uninstall. No node driver may run. See docs/tasks/uninstall.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- cleanup.yaml
labels:
- pairs: {app.kubernetes.io/part-of: moorline}
  includeTemplates: true
images:
- {name: moorline, newTag: 0.1.0}
