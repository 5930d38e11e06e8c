{{- if ne .Values.mode "hub" }}
# Only those with the role below may allocate Moorline's devices, or make, change or drop a lease.
# Bind it to the agent. Cluster administrators have it by their wildcard.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorline-allocator, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: [moorline.dev], resources: [leases], verbs: [allocate]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: moorline-leases, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [resource.k8s.io]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [resourceclaims, resourceclaims/status]
  matchConditions:
  - name: not-the-agent
    expression: "!authorizer.group('moorline.dev').resource('leases').check('allocate').allowed()"
  variables:
  - name: versions  # before and after; a new claim had nothing before
    expression: "[dyn(oldObject == null ? object : oldObject), dyn(object)]"
  - name: ours
    expression: |-
      variables.versions.exists(claim, claim.?status.?allocation.?devices.?results.orValue([])
        .exists(result, result.driver == 'cni.dra.networking.x-k8s.io'))
  - name: finalized
    expression: "variables.versions.map(claim, 'moorline.dev/lease' in claim.metadata.?finalizers.orValue([]))"
  - name: allocations
    expression: "variables.versions.map(claim, claim.?status.?allocation.orValue({}))"
  - name: leases
    expression: |-
      variables.versions.map(claim, claim.?status.?devices.orValue([])
        .filter(entry, entry.driver == 'cni.dra.networking.x-k8s.io' && has(entry.data)).map(entry, entry.data))
  - name: consumers
    expression: "variables.versions.map(claim, claim.?status.?reservedFor.orValue([]).map(consumer, consumer.uid))"
  validations:
  - expression: "!variables.ours || variables.allocations[0] == variables.allocations[1]"
    message: "only Moorline allocates and frees its network devices: give the pod `schedulerName: moorline`"
  - expression: "!variables.ours || variables.consumers[1].all(uid, uid in variables.consumers[0])"
    message: "only Moorline reserves its network devices for a pod: give the pod `schedulerName: moorline`"
  - expression: "variables.leases[0] == variables.leases[1]"
    message: only Moorline writes a lease
  - expression: "variables.finalized[1] == (oldObject != null && variables.finalized[0])"
    message: only Moorline adds and removes the finalizer moorline.dev/lease; for a dead node, see `moorline release`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: moorline-leases, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  policyName: moorline-leases
  validationActions: [Deny]
{{- end }}
