# `make manifests` writes this from deploy/chart. Change it there.
# The hub of a fleet. Its pods wait for the Secrets that `moorline credentials` makes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ipam.yaml
- namespace.yaml
- nats.yaml
- scheduler.yaml
- ui.yaml
