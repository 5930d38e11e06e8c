# For compose.yaml. The rules and the dashboard expect the `job` and `cluster` labels that are set here.
global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
- job_name: moorline-scheduler
  static_configs: [{targets: ["scheduler:9460"]}]
- job_name: moorline-ipam
  static_configs: [{targets: ["ipam:9460"]}]
- job_name: moorline-agent
  static_configs:
  - {targets: ["agent-core:9460"], labels: {cluster: core}}
  - {targets: ["agent-edge-a:9460"], labels: {cluster: edge-a}}
  - {targets: ["agent-edge-b:9460"], labels: {cluster: edge-b}}
- job_name: moorline-node-driver
  static_configs:
  - {targets: ["node-driver-core:9460"], labels: {cluster: core}}
  - {targets: ["node-driver-edge-a:9460"], labels: {cluster: edge-a}}
  - {targets: ["node-driver-edge-b:9460"], labels: {cluster: edge-b}}
