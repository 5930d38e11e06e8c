# `make manifests` writes this from deploy/chart. Change it there.
# Narrows the two ServiceAccounts where RBAC cannot.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: moorline-submitted-pods, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [rolebindings]}
    - apiGroups: ["", apps, batch, networking.k8s.io, policy, k8s.cni.cncf.io, resource.k8s.io]
      apiVersions: [v1]
      operations: [CREATE, UPDATE, DELETE]
      resources: [deployments, statefulsets, daemonsets, jobs, cronjobs, secrets, serviceaccounts, services, ingresses,
        networkpolicies, poddisruptionbudgets, network-attachment-definitions, resourceclaimtemplates]
  matchConditions:
  - name: the-agent
    expression: "request.userInfo.username == 'system:serviceaccount:moorline-system:moorline-agent'"
  validations:
  # A pod there could mount the credentials of Moorline or of the cluster.
  - expression: "!request.namespace.startsWith('kube-') && !(request.namespace in ['moorline-system', 'moorline-hub'])"
    messageExpression: >-
      (request.resource.resource == 'pods' ? 'a submitted pod cannot run' : 'nothing can be applied')
      + ' in the system namespace ' + request.namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: moorline-slices, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
  - name: one-of-ours
    expression: "request.userInfo.username.matches('^system:serviceaccount:moorline-system:moorline-(agent|node-driver)$')"
  variables:
  - name: specs
    expression: "[dyn(object), dyn(oldObject)].filter(slice, slice != null).map(slice, slice.spec)"
  - name: node  # the agent's slices are of no node
    expression: |-
      request.userInfo.username.endsWith(':moorline-agent') ? '' :
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('?')
  validations:
  - expression: "variables.specs.all(spec, spec.driver == 'cni.dra.networking.x-k8s.io')"
    message: Moorline writes only its own driver's ResourceSlices
  - expression: "variables.specs.all(spec, spec.?nodeName.orValue('') == variables.node)"
    message: a node driver writes only its own node's ResourceSlices, and the agent no node's
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: moorline-records, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [configmaps, namespaces]}
  matchConditions:
  - name: the-agent
    expression: "request.userInfo.username == 'system:serviceaccount:moorline-system:moorline-agent'"
  variables:
  - name: name
    expression: "(object == null ? oldObject : object).metadata.name"
  - name: home
    expression: "request.resource.resource == 'namespaces' ? variables.name : request.namespace"
  - name: isRecord
    expression: "request.resource.resource == 'configmaps' && variables.name.matches('^moorline-(addresses|runs|group|nominations|objects)(-|$)')"
  validations:
  - expression: "!variables.home.startsWith('kube-') && variables.home != 'moorline-hub'"
    messageExpression: "'nothing can be applied in the system namespace ' + variables.home"
  # The other ConfigMaps there hold the settings of the NATS leaf and of the node driver, which runs as root.
  - expression: "variables.home != 'moorline-system' || variables.isRecord"
    message: the agent writes only the ConfigMaps that hold its own records
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: moorline-submitted-pods, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  policyName: moorline-submitted-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: moorline-slices, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  policyName: moorline-slices
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: moorline-records, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  policyName: moorline-records
  validationActions: [Deny]
