# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorline-node-driver, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorline-node-driver, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorline-node-driver, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorline-node-driver}
subjects: [{kind: ServiceAccount, name: moorline-node-driver, namespace: moorline-system}]
