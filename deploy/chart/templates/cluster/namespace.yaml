{{- /* Helm keeps its record of a release in the release's namespace, so the chart cannot own that one. */}}
{{- if and (ne .Values.mode "hub") .Values.createNamespaces (ne .Release.Namespace "moorline-system") }}
apiVersion: v1
kind: Namespace
metadata:
  name: moorline-system
  labels:
    app.kubernetes.io/part-of: moorline
    pod-security.kubernetes.io/enforce: privileged  # for the node driver
{{- end }}
