# Adds a real cluster to the fleet of compose.yaml:
#   KUBECONFIG=~/.kube/config RUN_AS=$(id -u) docker compose -f compose.yaml -f compose.kubeconfig.yaml up --build --wait
# The file must hold its certificates and token itself, as `kubectl config view --minify --flatten` prints them.

x-real: &real
  image: ${MOORLINE_IMAGE:-moorline:0.1.0}
  pull_policy: never
  user: ${RUN_AS:?give RUN_AS, the id of a user who can read the kubeconfig}
  network_mode: host  # a kubeconfig often names a server on loopback
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 20s
  healthcheck: {test: [CMD, moorline-probe], interval: 3s, timeout: 5s, start_period: 2m}

x-settings: &settings
  MOORLINE_NATS: nats://127.0.0.1:${NATS_PORT:-4222}
  MOORLINE_CLUSTER: ${CLUSTER_NAME:-real}
  MOORLINE_KUBECONFIG: /etc/moorline/kubeconfig

x-kubeconfig: &kubeconfig
  type: bind
  source: ${KUBECONFIG:?give KUBECONFIG, the path of one kubeconfig file}
  target: /etc/moorline/kubeconfig
  read_only: true

services:
  agent-real:
    <<: *real
    command: [agent, --register-webhooks]
    environment: {<<: *settings, MOORLINE_LISTEN: "127.0.0.1:9462"}
    volumes: [*kubeconfig]
    depends_on:
      scheduler: {condition: service_healthy}

  node-driver-real:  # only for nodes that have no kubelet, as on a bare control plane
    <<: *real
    command: [node-driver, --simulate, --link, eth0, --state-dir, /tmp/nodes]
    environment: {<<: *settings, MOORLINE_LISTEN: "127.0.0.1:9464"}
    volumes: [*kubeconfig]
    depends_on:
      agent-real: {condition: service_healthy}
