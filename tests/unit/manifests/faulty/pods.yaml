apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: link}
spec: &link
  devices:
    requests: [{name: a, exactly: {deviceClassName: cni.networking.x-k8s.io}}]
    config: [{opaque: {driver: cni.dra.networking.x-k8s.io, parameters: {ifName: net1, config: {type: macvlan}}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: links}
spec: {spec: *link}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: late}
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: late}
spec: {storageClassName: late}
---
apiVersion: v1
kind: Pod
metadata:
  name: everything
  labels:
    team: café  # error: Kubernetes refuses
    polaris-slo-cloud.github.io/battery.min-level: full  # error: not a number
  annotations:
    moorline.dev/clusters: elsewhere
    moorline.dev/cluster-selector: tier in edge  # error: not a label selector
    moorline.dev/prefered-clusters: a  # error: did you mean 'moorline.dev/preferred-clusters'
    polaris-slo-cloud.github.io/geo-location.target-location: Vienna  # error: not LAT_LON
    polaris-slo-cloud.github.io/geo-location.max-distance-km: far  # error: not a number
spec:
  hostNetwork: true  # error: hostNetwork pod
  nodeSelecter: {a: b}  # error: did you mean 'nodeSelector'
  priorityClassName: urgent  # warning: PriorityClass urgent
  workloadRef: {name: gang}  # error: gang scheduling
  tolerations:
  - operator: exists  # error: not one of
  containers:
  - image: nameless  # error: is required
  - name: c
    resources:
      claims: [{name: frist}]  # error: did you mean 'first'
      limits:
        memory: 1GB  # error: not a quantity
        cpu: -1  # error: negative
        deviceclass.resource.kubernetes.io/gpu: 1
  volumes:
  - {name: a, iscsi: {}}  # error: inline iscsi
  - {name: b, rbd: {}}  # error: inline rbd
  - {name: c, persistentVolumeClaim: {claimName: late}}
  - {name: d, persistentVolumeClaim: {claimName: absent}}  # warning: not in the files
  resourceClaims:
  - {name: first, resourceClaimName: link}
  - {name: second, resourceClaimTemplateName: links}  # error: 'net1' is already used by 'first'
  - {name: third}  # error: needs one of
  - name: third  # error: an earlier entry
    resourceClaimName: links  # warning: they have a ResourceClaimTemplate of that name
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: idle
  namespace: Other  # error: not a valid name
spec:
  replicas: 0
  replica: 2  # error: unknown field
  template:
    spec:
      containers: [{name: c, imgae: x}]  # error: did you mean 'image'
      volumes: [{name: a, cinder: {}}]  # error: inline cinder
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: sharing}
spec:
  replicas: 2
  volumeClaimTemplates: [{metadata: {name: data}}]
  template:
    spec:
      containers: [{name: c}]
      resourceClaims: [{name: a, resourceClaimName: link}]  # warning: serves one pod
---
apiVersion: apps/v1
kind: Deploymnet  # warning: did you mean 'Deployment'
metadata: {name: lost}
---
apiVersion: v1
kind: Service
metadata: {name: not-ours}
