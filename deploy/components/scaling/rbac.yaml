# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorline-agent-scaling, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets, machinepools], verbs: [get, list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, watch, patch]}
- apiGroups: [cluster.x-k8s.io]
  resources: [machinedeployments/scale, machinesets/scale, machinepools/scale]
  verbs: [get, patch]
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
- {apiGroups: [moorline.dev], resources: [devicetemplates], verbs: [list, watch]}
- {apiGroups: [moorline.dev], resources: [devicetemplates/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorline-agent-scaling, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorline-agent-scaling}
subjects: [{kind: ServiceAccount, name: moorline-agent, namespace: moorline-system}]
