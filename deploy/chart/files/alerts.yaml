groups:
- name: moorline
  rules:
  - alert: MoorlineServiceDown
    expr: up{job=~"moorline-.+"} == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "{{ $labels.job }} at {{ $labels.instance }} cannot be scraped."}
  - alert: MoorlineNoneReady
    expr: >-  # also when its pods are gone altogether
      count by (job, cluster) (last_over_time(moorline_ready{job=~"moorline-(scheduler|ipam|agent)"}[6h]))
      unless count by (job, cluster) (moorline_ready == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "No {{ $labels.job }} is ready."
      description: A scheduler or ipam needs two of the three NATS servers. An agent needs its API server and the Lease.
  - alert: MoorlineNodeOffersNoNetworks
    expr: moorline_ready{job="moorline-node-driver"} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The node driver at {{ $labels.instance }} offers no NICs."
      description: Its log says why. Most often the node has no primary CNI config.
  - alert: MoorlineBusDisconnected
    expr: moorline_bus_connected == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "{{ $labels.job }} at {{ $labels.instance }} cannot reach NATS."}
  - alert: MoorlineCredentialsExpiring
    expr: min by (job, cluster) (moorline_credentials_expiry_timestamp_seconds) - time() < 30 * 86400
    labels: {severity: warning}
    annotations:
      summary: "The certificate of {{ $labels.job }} expires in {{ $value | humanizeDuration }}."
      description: Run `moorline credentials` again, apply the Secrets, and restart the pods.
  - alert: MoorlineClusterSilent
    expr: min(moorline_scheduler_clusters{state="silent"} and on (job, instance) moorline_ready == 1) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} cluster(s) do not answer the hub."
      description: "`moorline get clusters` names them."
  - alert: MoorlineGrantsHeldUp
    expr: max(moorline_ipam_awaited_clusters) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "No addresses are granted until {{ $value }} cluster(s) report."
      description: "`moorline get subnets` names them. Bring them back, or retire them."
  - alert: MoorlineSubnetAlmostFull
    expr: >-
      max by (subnet) (moorline_subnet_addresses{state="used"})
      / max by (subnet) (moorline_subnet_addresses{state="total"}) > 0.9
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "Subnet {{ $labels.subnet }} is {{ $value | humanizePercentage }} used."}
  - alert: MoorlineAddressesStranded
    expr: max by (subnet) (moorline_subnet_addresses{state="held"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} address(es) of {{ $labels.subnet }} wait for a silent node."
      description: If the node is dead, run `moorline release --node NAME`.
  - alert: MoorlineDeviceAllocatedTwice
    expr: max by (cluster) (moorline_agent_double_allocations) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} device(s) are held by more pods than they can serve."
      description: "`moorline audit` names the pods. Delete one of them, and check the webhooks with `moorline doctor`."
  - alert: MoorlineAddressesSetAside
    expr: max by (cluster) (moorline_agent_set_aside_addresses) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "Other hosts answer for {{ $value }} address(es) of the Subnets."
      description: "`moorline audit` names their MACs. Move those hosts, or add the addresses to the Subnet's `reserved`."
  - alert: MoorlinePodsPending
    expr: sum(moorline_scheduler_waiting_pods) > 0 or max by (cluster) (moorline_agent_waiting_pods) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} pod(s) wait to be placed."
      description: "`moorline explain POD` says why, or for a cluster's own pods `kubectl describe pod`."
  - alert: MoorlineCommitsUnanswered
    expr: >-
      sum(rate(moorline_scheduler_commits_total{outcome="unknown"}[10m]))
      / sum(rate(moorline_scheduler_commits_total[10m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "{{ $value | humanizePercentage }} of commits get no definite answer."}
  - alert: MoorlineCommitsSlow
    expr: >-
      histogram_quantile(0.99,
        sum by (cluster, le) (rate(moorline_agent_commit_phase_seconds_bucket{phase="commit_decision"}[10m]))) > 5
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The API server takes {{ $value | humanizeDuration }} over the slowest commits."}
  - alert: MoorlineScaleUpTimedOut
    expr: sum by (cluster) (increase(moorline_agent_scalings_total{event="timeout"}[30m])) > 0
    labels: {severity: warning}
    annotations:
      summary: A node group did not bring up a usable node in time.
      description: "`moorline get groups` shows which."
