# `make manifests` writes this from deploy/chart. Change it there.
# A pod that a VirtualMachineInstance controls gets that VM's addresses, and whoever writes a pod chooses its owners and
# labels. So only KubeVirt may mark one of Moorline's pods in that way. It is known by its right to instances' finalizers.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: moorline-launchers, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status]}
  matchConditions:
  - name: owned-by-an-instance
    expression: "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'VirtualMachineInstance')"
  - {name: ours, expression: "object.spec.?schedulerName.orValue('') == 'moorline'"}
  variables:
  - name: versions
    expression: "[dyn(oldObject == null ? object : oldObject), dyn(object)]"
  - name: instances
    expression: |-
      variables.versions.map(pod, pod.metadata.?ownerReferences.orValue([])
        .filter(owner, owner.kind == 'VirtualMachineInstance'))
  - name: migrations
    expression: "variables.versions.map(pod, pod.metadata.?labels[?'kubevirt.io/migrationJobUID'].orValue(''))"
  validations:
  - expression: |-
      (oldObject != null && variables.instances[0] == variables.instances[1] &&
        variables.migrations[0] == variables.migrations[1]) ||
      authorizer.group('kubevirt.io').resource('virtualmachineinstances').subresource('finalizers')
        .namespace(request.namespace).check('update').allowed()
    message: only KubeVirt makes a pod the launcher of a VirtualMachineInstance, or the target of its migration
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: moorline-launchers, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  policyName: moorline-launchers
  validationActions: [Deny]
