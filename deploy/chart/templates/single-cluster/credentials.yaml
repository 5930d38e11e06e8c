{{- if eq .Values.mode "single-cluster" }}
# Makes the Secrets that the other pods wait for. It renews them, and restarts the pods whose Secret has changed.
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-credentials, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: 1
  strategy: {type: Recreate}  # two versions would undo each other's NATS permissions
  selector: {{ include "moorline.selector" "credentials" }}
  template:
    metadata:
      labels: {{ include "moorline.labels" "credentials" }}
    spec:
      serviceAccountName: moorline-credentials
      {{- include "moorline.podSettings" (list . .Values.credentials) | nindent 6 }}
      {{- include "moorline.unprivilegedPod" . | nindent 6 }}
      containers:
      - name: credentials
        {{- include "moorline.image" . | nindent 8 }}
        args: [credentials, --in-cluster, --keep, --cluster, default, --operator, admin]
        {{- include "moorline.unprivilegedContainer" .Values.credentials | nindent 8 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorline-credentials, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorline-credentials, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [moorline-authority, moorline-nats, moorline-routes, moorline-scheduler, moorline-ipam, moorline-ui,
    moorline-operator-admin]
  verbs: [get, patch]
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  resourceNames: [moorline-nats, moorline-scheduler, moorline-ipam, moorline-ui]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorline-credentials, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorline-credentials}
subjects: [{kind: ServiceAccount, name: moorline-credentials, namespace: moorline-hub}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorline-credentials, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [moorline-leaf, moorline-uplink, moorline-agent, moorline-node-driver]
  verbs: [get, patch]
- apiGroups: [apps]
  resources: [deployments, daemonsets]
  resourceNames: [moorline-leaf, moorline-agent, moorline-node-driver]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorline-credentials, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorline-credentials}
subjects: [{kind: ServiceAccount, name: moorline-credentials, namespace: moorline-hub}]
---
# The right to patch the node driver's DaemonSet would otherwise be root on every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: moorline-restarts, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments, statefulsets, daemonsets]}
  matchConditions:
  - name: the-credentials
    expression: "request.userInfo.username == 'system:serviceaccount:moorline-hub:moorline-credentials'"
  validations:
  - expression: "object.spec.template.spec == oldObject.spec.template.spec"
    message: moorline-credentials only restarts pods, and does not change what they run
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: moorline-restarts, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  policyName: moorline-restarts
  validationActions: [Deny]
{{- end }}
