# `make manifests` writes this from deploy/chart. Change it there.
# The hub and one site in one cluster. It makes its own credentials, and takes Subnets from kubectl too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../hub
- ../cluster
- credentials.yaml
- ipam-rbac.yaml
patches:
- patch: |
    apiVersion: v1
    kind: Service
    metadata:
      name: moorline-gateway
      namespace: moorline-hub
    $patch: delete
- patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: moorline-ipam
      namespace: moorline-hub
    spec:
      template:
        spec:
          serviceAccountName: moorline-ipam
          automountServiceAccountToken: true
          containers:
          - name: ipam
            args:
            - ipam
            - --in-cluster
