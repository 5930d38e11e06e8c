# The hub of a fleet. Its pods wait for the Secrets that `moorline credentials` makes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- nats.yaml
- scheduler.yaml
- ipam.yaml
configMapGenerator:
- name: moorline-nats-config
  namespace: moorline-hub
  files: [nats.conf, routes.conf]
labels:
- pairs: {app.kubernetes.io/part-of: moorline}
  includeTemplates: true
images:
- {name: moorline, newTag: 0.1.0}
- {name: nats, newTag: 2.14.5-alpine}
