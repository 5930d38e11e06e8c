{{/* The Deployment of the scheduler or of ipam. It takes the root, the service's name and its metrics port. */}}
{{- define "moorline.hubService" -}}
{{- $root := first . }}
{{- $name := index . 1 }}
{{- $port := last . }}
{{- $part := get $root.Values $name }}
{{- $followsCluster := and (eq $name "ipam") (eq $root.Values.mode "single-cluster") -}}
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-{{ $name }}, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: {{ $part.replicas }}
  selector: {{ include "moorline.selector" $name }}
  template:
    metadata:
      labels: {{ include "moorline.labels" $name }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "{{ $port }}"}
    spec:
      {{- if $followsCluster }}
      serviceAccountName: moorline-ipam
      {{- end }}
      automountServiceAccountToken: {{ $followsCluster }}
      {{- include "moorline.podSettings" (list $root $part) | nindent 6 }}
      {{- include "moorline.unprivilegedPod" . | nindent 6 }}
      {{- include "moorline.spread" $name | nindent 6 }}
      containers:
      - name: {{ $name }}
        {{- include "moorline.image" $root | nindent 8 }}
        args: [{{ $name }}{{ if $followsCluster }}, --in-cluster{{ end }}]
        envFrom: [{configMapRef: {name: moorline-{{ $name }}-settings, optional: true}}]
        env:
        - {name: MOORLINE_NATS, value: "tls://moorline-nats.moorline-hub.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_REPLICAS, value: "3"}
        - {name: MOORLINE_LISTEN, value: ":{{ $port }}"}
        {{- include "moorline.settings" $part.settings }}
        ports: [{name: metrics, containerPort: {{ $port }}}]
        {{- include "moorline.healthProbes" . | nindent 8 }}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
        {{- include "moorline.unprivilegedContainer" $part | nindent 8 }}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
      volumes:
      - {name: credentials, secret: {secretName: moorline-{{ $name }}, defaultMode: 288}}
---
{{ include "moorline.disruptionBudget" (list $name "moorline-hub") }}
{{- end }}
