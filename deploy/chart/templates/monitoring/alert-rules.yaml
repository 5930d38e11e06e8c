{{- if .Values.monitoring.alertRules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorline
  namespace: {{ eq .Values.mode "hub" | ternary "moorline-hub" "moorline-system" }}
  labels: {{ merge (dict "app.kubernetes.io/part-of" "moorline") .Values.monitoring.labels | toJson }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
