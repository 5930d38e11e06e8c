# Makes the Secrets that the other pods wait for. It removes itself, so each apply runs it again and renews what is due.
apiVersion: batch/v1
kind: Job
metadata: {name: moorline-credentials, namespace: moorline-hub}
spec:
  ttlSecondsAfterFinished: 30
  template:
    spec:
      serviceAccountName: moorline-credentials
      restartPolicy: OnFailure
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: credentials
        image: moorline
        args: [credentials, --in-cluster, --cluster, default, --operator, admin]
        resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 512Mi}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorline-credentials, namespace: moorline-hub}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorline-credentials, namespace: moorline-hub}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [moorline-authority, moorline-nats, moorline-routes, moorline-scheduler, moorline-ipam, moorline-operator-admin]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorline-credentials, namespace: moorline-hub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorline-credentials}
subjects: [{kind: ServiceAccount, name: moorline-credentials, namespace: moorline-hub}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorline-credentials, namespace: moorline-system}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [moorline-leaf, moorline-uplink, moorline-agent, moorline-node-driver]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorline-credentials, namespace: moorline-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorline-credentials}
subjects: [{kind: ServiceAccount, name: moorline-credentials, namespace: moorline-hub}]
