apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- device-class.yaml
- subnet-crd.yaml
- lease-policy.yaml
