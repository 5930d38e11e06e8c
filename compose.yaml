# A fleet of three simulated clusters on the real services: `docker compose up --build --wait`.
# Its bus is open, so every port is published on loopback only.
name: moorline

x-moorline: &moorline
  image: ${MOORLINE_IMAGE:-moorline:0.1.0}
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &environment
    MOORLINE_NATS: nats://nats:4222
    MOORLINE_LISTEN: ":9460"

x-health: &health
  interval: 3s
  timeout: 5s
  start_period: 2m

x-service: &service
  <<: *moorline
  restart: unless-stopped
  stop_grace_period: 20s
  healthcheck: {<<: *health, test: [CMD, moorline-probe]}

x-agent: &agent
  <<: *service
  environment:
    <<: *environment
    MOORLINE_SIMULATE: "true"
    MOORLINE_SCALING: "true"
    MOORLINE_FILENAME: /opt/moorline/demo/fleet.yaml
    MOORLINE_STATE_DIR: /var/lib/moorline
  depends_on:
    subnets: {condition: service_completed_successfully}

services:
  nats:
    image: ${NATS_IMAGE:-nats:2.15.1-alpine}
    entrypoint: [nats-server]
    command: [--config, /etc/moorline/nats.conf]
    restart: unless-stopped
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes: ["./deploy/compose:/etc/moorline:ro", "nats:/data"]
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]}

  scheduler:
    <<: *service
    build:  # the image of all the others too
      context: .
      args: [BUILD_IMAGE, BASE_IMAGE]
    command: [scheduler, --failover-seconds, "${FAILOVER_SECONDS:-10}"]  # 300 by default
    depends_on:
      nats: {condition: service_healthy}

  ipam:
    <<: *service
    command: [ipam]
    depends_on:
      nats: {condition: service_healthy}

  subnets:  # declares the demo's Subnets, and ends
    <<: *moorline
    command: [apply, -f, /opt/moorline/demo/fleet.yaml]
    depends_on:
      scheduler: {condition: service_healthy}
      ipam: {condition: service_healthy}

  agent-core:
    <<: *agent
    command: [agent, --cluster, core]
    volumes: ["agent-core:/var/lib/moorline"]

  node-driver-core:
    <<: *service
    command: [node-driver, --simulate, --cluster, core]
    volumes: ["node-driver-core:/var/lib/moorline"]
    depends_on:
      agent-core: {condition: service_healthy}

  agent-edge-a:
    <<: *agent
    command: [agent, --cluster, edge-a]
    volumes: ["agent-edge-a:/var/lib/moorline"]

  node-driver-edge-a:
    <<: *service
    command: [node-driver, --simulate, --cluster, edge-a]
    volumes: ["node-driver-edge-a:/var/lib/moorline"]
    depends_on:
      agent-edge-a: {condition: service_healthy}

  agent-edge-b:
    <<: *agent
    command: [agent, --cluster, edge-b]
    volumes: ["agent-edge-b:/var/lib/moorline"]

  node-driver-edge-b:
    <<: *service
    command: [node-driver, --simulate, --cluster, edge-b]
    volumes: ["node-driver-edge-b:/var/lib/moorline"]
    depends_on:
      agent-edge-b: {condition: service_healthy}

  ui:
    <<: *service
    command: [ui]
    ports: ["127.0.0.1:${UI_PORT:-9465}:9460"]
    depends_on:
      scheduler: {condition: service_healthy}

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    entrypoint: [prometheus]
    command: [--config.file=/etc/moorline/prometheus.yaml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/monitoring:/etc/moorline:ro", "prometheus:/prometheus"]
    healthcheck: {<<: *health, test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]}

volumes:
  nats:
  prometheus:
  agent-core:
  node-driver-core:
  agent-edge-a:
  node-driver-edge-a:
  agent-edge-b:
  node-driver-edge-b:
