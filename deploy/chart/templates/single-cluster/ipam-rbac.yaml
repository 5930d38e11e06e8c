{{- if eq .Values.mode "single-cluster" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorline-ipam, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorline-ipam, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: [moorline.dev], resources: [subnets, vlanpools], verbs: [get, list, watch, patch]}
- {apiGroups: [moorline.dev], resources: [subnets/status, vlanpools/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorline-ipam, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorline-ipam}
subjects: [{kind: ServiceAccount, name: moorline-ipam, namespace: moorline-hub}]
{{- end }}
