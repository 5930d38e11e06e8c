{{- if .Values.monitoring.serviceMonitors }}
{{- $hub := dict "scheduler" "moorline-hub" "ipam" "moorline-hub" }}
{{- $site := dict "agent" "moorline-system" "node-driver" "moorline-system" }}
{{- $ports := dict "scheduler" 9461 "agent" 9462 "ipam" 9463 "node-driver" 9464 }}
{{- range $name, $namespace := get (dict "hub" $hub "site" $site "single-cluster" (merge dict $hub $site)) .Values.mode }}
---
apiVersion: v1
kind: Service
metadata: {name: moorline-{{ $name }}-metrics, namespace: {{ $namespace }}, labels: {{ include "moorline.labels" $name }}}
spec:
  selector: {app.kubernetes.io/name: moorline-{{ $name }}}
  clusterIP: None
  publishNotReadyAddresses: true  # the alerts are about those too
  ports: [{name: metrics, port: {{ get $ports $name }}}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: moorline-{{ $name }}
  namespace: {{ $namespace }}
  labels: {{ merge (dict "app.kubernetes.io/part-of" "moorline") $.Values.monitoring.labels | toJson }}
spec:
  selector: {{ include "moorline.selector" $name }}
  jobLabel: app.kubernetes.io/name  # the alert rules and the dashboard select by it
  endpoints:
  - port: metrics
    relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
