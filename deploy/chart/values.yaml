# docs/reference/chart.md explains each value.

# single-cluster runs everything here. A fleet has one hub, and a site in each cluster that runs workloads.
mode: single-cluster

image:
  repository: moorline
  tag: ""  # by default, the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Moorline always runs in moorline-hub and moorline-system. Turn this off if you make those yourself.
createNamespaces: true

# The `settings` of a service are its flags, without the dashes. A flag that is repeatable takes a list.
nodeDriver:
  settings: {}  # such as {parent: [eth1, eth2], vlans: 100-399}
  paths:  # values-k3s.yaml and values-rke2.yaml have those of k3s and RKE2
    kubelet: /var/lib/kubelet
    cniBin: /opt/cni/bin
    cniConf: /etc/cni/net.d
    nriSocket: /var/run/nri/nri.sock
    cdi: /var/run/cdi
    netns: /var/run/netns
    state: /var/lib/moorline
    readOnly: []  # further folders of the node, such as those that links in cniBin lead to
  resources: {requests: {cpu: 50m, memory: 192Mi}, limits: {memory: 512Mi}}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]

agent:
  replicas: 2  # one leads, and the others stand by
  settings: {}
  resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 2Gi}}
  nodeSelector: {}
  tolerations: []

scheduler:
  replicas: 2
  settings: {}
  resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 2Gi}}
  nodeSelector: {}
  tolerations: []

ipam:
  replicas: 2
  settings: {}
  resources: {requests: {cpu: 100m, memory: 192Mi}, limits: {memory: 1Gi}}
  nodeSelector: {}
  tolerations: []

# The read-only page. It has no login, so only `kubectl port-forward` reaches it unless you expose it.
ui:
  enabled: true
  expose: false
  settings: {}
  resources: {requests: {cpu: 10m, memory: 96Mi}, limits: {memory: 512Mi}}
  nodeSelector: {}
  tolerations: []

# The hub's three NATS servers. A site's leaf has the same image.
nats:
  image: {repository: nats, tag: 2.15.1-alpine, pullPolicy: IfNotPresent}
  storage: {size: 10Gi, className: ""}
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
  goMemoryLimit: 1800MiB  # keep it a tenth below the memory limit
  nodeSelector: {}
  tolerations: []

leaf:
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 1Gi}}
  nodeSelector: {}
  tolerations: []

# In mode hub, the Service through which sites and people reach NATS.
gateway:
  type: LoadBalancer
  annotations: {}

# In mode single-cluster, the Deployment that makes and renews the certificates.
credentials:
  resources: {requests: {cpu: 10m, memory: 128Mi}, limits: {memory: 512Mi}}
  nodeSelector: {}
  tolerations: []

scaling:
  enabled: false
  managementKubeconfig: {secretName: "", key: value}  # in moorline-system, if Cluster API is in another cluster

# Both need the Prometheus Operator.
monitoring:
  serviceMonitors: false
  alertRules: false
  labels: {}  # those by which your Prometheus selects them

# The Job that `helm uninstall` runs first. With auto, `helm template` leaves it out, since kubectl would run it at once.
uninstall:
  hook: auto
  resources: {requests: {cpu: 10m, memory: 128Mi}, limits: {memory: 2Gi}}
