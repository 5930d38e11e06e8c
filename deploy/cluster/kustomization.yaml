# One site of a fleet. Its pods wait for the Secrets that `moorline credentials` makes, which also name the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- device-class.yaml
- subnet-crd.yaml
- vlan-pool-crd.yaml
- device-template-crd.yaml
- lease-policy.yaml
- launcher-policy.yaml
- account-policy.yaml
- leaf.yaml
- agent-rbac.yaml
- agent.yaml
- webhooks.yaml
- node-driver-rbac.yaml
- node-driver.yaml
configMapGenerator:
- name: moorline-leaf-config
  namespace: moorline-system
  files: [leaf.conf]
labels:
- pairs: {app.kubernetes.io/part-of: moorline}
  includeTemplates: true
images:
- {name: moorline, newTag: 0.1.0}
- {name: nats, newTag: 2.14.5-alpine}
