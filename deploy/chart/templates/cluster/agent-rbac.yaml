{{- if ne .Values.mode "hub" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorline-agent, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorline-agent, labels: {app.kubernetes.io/part-of: moorline}}
rules:
# What placement reads.
- {apiGroups: [""], resources: [nodes, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csistoragecapacities, volumeattachments], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, replicasets], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch]}
# Living beside Multus and whereabouts.
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get, list, watch]}
- {apiGroups: [whereabouts.cni.cncf.io], resources: [ippools], verbs: [get, list, watch, create, patch]}
- apiGroups: [whereabouts.cni.cncf.io]
  resources: [overlappingrangeipreservations]
  verbs: [get, list, watch, create, patch, delete]
# Keeping the addresses of StatefulSet members, VMs and IPAMClaims.
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list, watch]}
- {apiGroups: [kubevirt.io], resources: [virtualmachineinstancemigrations], verbs: [list, watch]}
- {apiGroups: [k8s.cni.cncf.io], resources: [ipamclaims], verbs: [get, list, watch]}
- {apiGroups: [k8s.cni.cncf.io], resources: [ipamclaims/status], verbs: [patch]}
# Giving Services the addresses of a secondary network.
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
# Having the API server trust its webhooks.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [moorline]
  verbs: [get, patch]
# Applying the hub's workloads and what they need. The policy moorline-submitted-pods keeps that out of system namespaces.
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [namespaces, configmaps, serviceaccounts, services], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies, ingresses], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, create, patch, delete]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [create, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates, deviceclasses], verbs: [get, create, patch, delete]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
# No policy can limit a get or a list, so the agent has neither for Secrets. It reads its own with an empty patch.
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
# Looking whether a namespace that it has made is empty, before it deletes that.
- {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [moorline-namespace-reader], verbs: [bind]}
# Making, binding and removing pods.
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
# Binding WaitForFirstConsumer volumes.
- {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, patch]}
# Allocating, and publishing subnets.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update, patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch, delete]}
# Kubernetes 1.36 also asks for these: for an allocation or a reservation, and for the lease in status.devices.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding], verbs: [update, patch]}
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/driver]
  resourceNames: [cni.dra.networking.x-k8s.io]
  verbs: ["arbitrary-node:update", "arbitrary-node:patch"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorline-agent, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorline-agent}
subjects: [{kind: ServiceAccount, name: moorline-agent, namespace: moorline-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorline-allocator, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorline-allocator}
subjects: [{kind: ServiceAccount, name: moorline-agent, namespace: moorline-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorline-namespace-reader, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: ["*"], resources: ["*"], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorline-agent, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorline-agent], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorline-agent, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorline-agent}
subjects: [{kind: ServiceAccount, name: moorline-agent, namespace: moorline-system}]
{{- end }}
