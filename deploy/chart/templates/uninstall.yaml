{{- /*
What `helm uninstall` runs first. kubectl and Kustomize know no hooks, and would run the Job as soon as they applied it.
So by default it is rendered only when Helm itself talks to the cluster, which is when `lookup` finds anything.
*/}}
{{- $hook := .Values.uninstall.hook }}
{{- if and (ne .Values.mode "hub") (or (eq $hook "always") (and (eq $hook "auto") (lookup "v1" "Namespace" "" "kube-system"))) }}
{{- $annotations := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $labels := "{app.kubernetes.io/part-of: moorline}" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorline-uninstall, namespace: moorline-system, labels: {{ $labels }}, annotations: {{ toJson $annotations }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorline-uninstall, labels: {{ $labels }}, annotations: {{ toJson $annotations }}}
rules:
- {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorline-agent], verbs: [get, delete]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [moorline]
  verbs: [get, delete]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [moorline-agent, moorline-credentials]
  verbs: [get, delete]
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, update, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [update, patch]}
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/driver]
  resourceNames: [cni.dra.networking.x-k8s.io]
  verbs: ["arbitrary-node:update", "arbitrary-node:patch"]
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, delete]}
- {apiGroups: [whereabouts.cni.cncf.io], resources: [ippools, overlappingrangeipreservations], verbs: [list, patch, delete]}
- {apiGroups: [moorline.dev], resources: [subnets, vlanpools], verbs: [list, patch, delete]}
- {apiGroups: [moorline.dev], resources: [leases], verbs: [allocate]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorline-uninstall, labels: {{ $labels }}, annotations: {{ toJson $annotations }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorline-uninstall}
subjects: [{kind: ServiceAccount, name: moorline-uninstall, namespace: moorline-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorline-uninstall, namespace: moorline-system, labels: {{ $labels }}, annotations: {{ toJson $annotations }}}
rules:
- {apiGroups: [apps], resources: [daemonsets], verbs: [get, create, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [list, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorline-uninstall, namespace: moorline-system, labels: {{ $labels }}, annotations: {{ toJson $annotations }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorline-uninstall}
subjects: [{kind: ServiceAccount, name: moorline-uninstall, namespace: moorline-system}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: moorline-uninstall
  namespace: moorline-system
  labels: {{ $labels }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") $annotations | toJson }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{ include "moorline.labels" "uninstall" }}
    spec:
      serviceAccountName: moorline-uninstall
      restartPolicy: Never
      {{- include "moorline.podSettings" (list . .Values.agent) | nindent 6 }}
      {{- include "moorline.unprivilegedPod" . | nindent 6 }}
      containers:
      - name: uninstall
        {{- include "moorline.image" . | nindent 8 }}
        args: [uninstall, --in-cluster]
        {{- include "moorline.unprivilegedContainer" .Values.uninstall | nindent 8 }}
{{- end }}
