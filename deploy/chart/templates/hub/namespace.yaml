{{- /* Helm keeps its record of a release in the release's namespace, so the chart cannot own that one. */}}
{{- if and (ne .Values.mode "site") .Values.createNamespaces (ne .Release.Namespace "moorline-hub") }}
apiVersion: v1
kind: Namespace
metadata:
  name: moorline-hub
  labels:
    app.kubernetes.io/part-of: moorline
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
