# For `promtool test rules`: each alert fires on its fault, and none fires on a healthy fleet.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
- name: a healthy fleet, with a standby agent
  interval: 1m
  input_series:
  - {series: 'up{job="moorline-agent", instance="a"}', values: 1x60}
  - {series: 'up{job="someone-else", instance="z"}', values: 0x60}
  - {series: 'moorline_ready{job="moorline-agent", instance="a", cluster="edge"}', values: 1x60}
  - {series: 'moorline_ready{job="moorline-agent", instance="b", cluster="edge"}', values: 0x60}
  - {series: 'moorline_ready{job="moorline-node-driver", instance="n"}', values: 1x60}
  - {series: 'moorline_ready{job="moorline-scheduler", instance="s"}', values: 1x60}
  - {series: 'moorline_bus_connected{instance="a"}', values: 1x60}
  - {series: 'moorline_credentials_expiry_timestamp_seconds{instance="a"}', values: 9000000x60}
  - {series: 'moorline_scheduler_clusters{job="moorline-scheduler", instance="s", state="silent"}', values: 0x60}
  - {series: moorline_ipam_awaited_clusters, values: 0x60}
  - {series: 'moorline_subnet_addresses{subnet="n3", state="total"}', values: 100x60}
  - {series: 'moorline_subnet_addresses{subnet="n3", state="used"}', values: 90x60}
  - {series: 'moorline_subnet_addresses{subnet="n3", state="held"}', values: 0x60}
  - {series: 'moorline_subnet_addresses{subnet="reserved", state="total"}', values: 0x60}
  - {series: 'moorline_subnet_addresses{subnet="reserved", state="used"}', values: 0x60}
  - {series: 'moorline_scheduler_waiting_pods{state="parked"}', values: 0x60}
  - {series: 'moorline_scheduler_commits_total{outcome="done"}', values: 0+100x60}
  - {series: 'moorline_scheduler_commits_total{outcome="unknown"}', values: 0+1x60}
  - {series: 'moorline_agent_commit_phase_seconds_bucket{phase="commit_decision", le="1"}', values: 0+9x60}
  - {series: 'moorline_agent_commit_phase_seconds_bucket{phase="commit_decision", le="+Inf"}', values: 0+9x60}
  - {series: 'moorline_agent_scalings_total{event="timeout"}', values: 2x60}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 50m, exp_samples: []}
- name: everything is wrong
  interval: 1m
  input_series:
  - {series: 'up{job="moorline-agent", instance="a"}', values: 0x60}
  - {series: 'moorline_ready{job="moorline-agent", instance="b", cluster="edge"}', values: 0x60}
  - {series: 'moorline_ready{job="moorline-agent", instance="c", cluster="core"}', values: 1x60}
  - {series: 'moorline_ready{job="moorline-node-driver", instance="n"}', values: 0x60}
  - {series: 'moorline_ready{job="moorline-scheduler", instance="s"}', values: 1x60}
  - {series: 'moorline_bus_connected{instance="a"}', values: 0x60}
  - {series: 'moorline_credentials_expiry_timestamp_seconds{instance="a"}', values: 90000x60}
  - {series: 'moorline_scheduler_clusters{job="moorline-scheduler", instance="s", state="silent"}', values: 1x60}
  - {series: moorline_ipam_awaited_clusters, values: 1x60}
  - {series: 'moorline_subnet_addresses{subnet="n3", state="total"}', values: 100x60}
  - {series: 'moorline_subnet_addresses{subnet="n3", state="used"}', values: 91x60}
  - {series: 'moorline_subnet_addresses{subnet="n3", state="held"}', values: 1x60}
  - {series: 'moorline_agent_waiting_pods{cluster="core"}', values: 1x60}
  - {series: 'moorline_agent_double_allocations{cluster="core"}', values: 1x60}
  - {series: 'moorline_agent_set_aside_addresses{cluster="core"}', values: 1x60}
  - {series: 'moorline_scheduler_commits_total{outcome="done"}', values: 0+5x60}
  - {series: 'moorline_scheduler_commits_total{outcome="unknown"}', values: 0+1x60}
  - {series: 'moorline_agent_commit_phase_seconds_bucket{phase="commit_decision", le="10"}', values: 0+9x60}
  - {series: 'moorline_agent_commit_phase_seconds_bucket{phase="commit_decision", le="+Inf"}', values: 0+9x60}
  - {series: 'moorline_agent_scalings_total{event="timeout"}', values: 0x40 1x20}
  promql_expr_test:
  - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
    eval_time: 50m
    exp_samples: [{labels: "{}", value: 15}]
