# `make manifests` writes this from deploy/chart. Change it there.
# One site of a fleet. Its pods wait for the Secrets that `moorline credentials` makes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- account-policy.yaml
- agent-rbac.yaml
- agent.yaml
- device-class.yaml
- device-template-crd.yaml
- launcher-policy.yaml
- leaf.yaml
- lease-policy.yaml
- namespace.yaml
- node-driver-rbac.yaml
- node-driver.yaml
- subnet-crd.yaml
- vlan-pool-crd.yaml
- webhooks.yaml
