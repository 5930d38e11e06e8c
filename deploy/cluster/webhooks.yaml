# `make manifests` writes this from deploy/chart. Change it there.
# The agents serve these, and each adds its own certificate authority to every caBundle.
apiVersion: v1
kind: Service
metadata: {name: moorline-webhooks, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  selector: {app.kubernetes.io/name: moorline-agent}
  ports: [{name: https, port: 9443, targetPort: webhooks}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: moorline, labels: {app.kubernetes.io/part-of: moorline}}
webhooks:
# Hands Moorline the new pods of managed namespaces that have the Multus annotation.
- name: networks.moorline.dev
  clientConfig: {service: {name: moorline-webhooks, namespace: moorline-system, port: 9443, path: /networks}}
  admissionReviewVersions: [v1]
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  namespaceSelector:
    matchLabels: {moorline.dev/managed: "true"}
    matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [moorline-system, moorline-hub]}]
  matchConditions:
  - {name: has-networks, expression: "object.metadata.?annotations[?'k8s.v1.cni.cncf.io/networks'].orValue('') != ''"}
  - name: no-other-scheduler
    expression: "object.spec.?schedulerName.orValue('') in ['', 'default-scheduler', 'moorline']"
  - {name: own-network, expression: "!object.spec.?hostNetwork.orValue(false)"}
  - {name: not-static, expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"}
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  sideEffects: None
  timeoutSeconds: 10
# Has each container of a pod list the pod's network claims, so that it cannot start without its interfaces.
- name: claim-references.moorline.dev
  clientConfig: {service: {name: moorline-webhooks, namespace: moorline-system, port: 9443, path: /claim-references}}
  admissionReviewVersions: [v1]
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  namespaceSelector:
    matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [moorline-system, moorline-hub]}]
  matchConditions:
  - {name: ours, expression: "object.spec.?schedulerName.orValue('') == 'moorline'"}
  - {name: has-claims, expression: "object.spec.?resourceClaims.orValue([]).size() > 0"}
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded  # for the sidecars that other webhooks add
  sideEffects: None
  timeoutSeconds: 10
---
# Denies another scheduler what Moorline has just given away. It lets everything pass while no agent answers.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: moorline, labels: {app.kubernetes.io/part-of: moorline}}
webhooks:
- name: bindings.moorline.dev
  clientConfig: {service: {name: moorline-webhooks, namespace: moorline-system, port: 9443, path: /bindings}}
  admissionReviewVersions: [v1]
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}]
  matchConditions:
  - {name: another-scheduler, expression: "request.?options.?fieldManager.orValue('') != 'moorline'"}
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 3
- name: allocations.moorline.dev
  clientConfig: {service: {name: moorline-webhooks, namespace: moorline-system, port: 9443, path: /allocations}}
  admissionReviewVersions: [v1]
  rules: [{apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status]}]
  matchConditions:
  - {name: another-scheduler, expression: "request.?options.?fieldManager.orValue('') != 'moorline'"}
  - {name: allocates, expression: "object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()"}
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 3
