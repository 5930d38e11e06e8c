# For a Prometheus inside a cluster. It sets `job` as the rules expect; `cluster` is yours to add, as an external label.
scrape_configs:
- job_name: moorline
  kubernetes_sd_configs:
  - role: pod
    namespaces: {names: [moorline-hub, moorline-system]}
  relabel_configs:
  - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics}
  - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name], target_label: job}
  - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
  - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
