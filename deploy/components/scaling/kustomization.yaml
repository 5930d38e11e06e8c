# `make manifests` writes this from deploy/chart. Change it there.
# Lets the agent scale Cluster API node groups. Add it to an overlay of `cluster` or `single-cluster`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
patches:
- patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: moorline-agent
      namespace: moorline-system
    spec:
      template:
        spec:
          containers:
          - name: agent
            env:
            - name: MOORLINE_SCALING
              value: 'true'
