{{- if and (ne .Values.mode "site") .Values.ui.enabled }}
# The page has no login. While it listens on its pod's loopback, only `kubectl port-forward` reaches it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-ui, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: 1
  selector: {{ include "moorline.selector" "ui" }}
  template:
    metadata:
      labels: {{ include "moorline.labels" "ui" }}
    spec:
      automountServiceAccountToken: false
      {{- include "moorline.podSettings" (list . .Values.ui) | nindent 6 }}
      {{- include "moorline.unprivilegedPod" . | nindent 6 }}
      containers:
      - name: ui
        {{- include "moorline.image" . | nindent 8 }}
        args: [ui]
        envFrom: [{configMapRef: {name: moorline-ui-settings, optional: true}}]
        env:
        - {name: MOORLINE_NATS, value: "tls://moorline-nats.moorline-hub.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_LISTEN, value: "{{ if not .Values.ui.expose }}127.0.0.1{{ end }}:9465"}
        {{- $settings := deepCopy .Values.ui.settings }}
        {{- if .Values.ui.expose }}
        {{- $names := list "moorline-ui" "moorline-ui.moorline-hub" "moorline-ui.moorline-hub.svc" }}
        {{- $_ := set $settings "allow-host" (append $names (get $settings "allow-host" | join " ")) }}
        {{- end }}
        {{- include "moorline.settings" $settings }}
        ports: [{name: http, containerPort: 9465}]
        startupProbe: {exec: {command: [moorline-probe]}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60}
        livenessProbe: {exec: {command: [moorline-probe]}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {exec: {command: [moorline-probe]}, timeoutSeconds: 5}
        {{- include "moorline.unprivilegedContainer" .Values.ui | nindent 8 }}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
      volumes:
      - {name: credentials, secret: {secretName: moorline-ui, defaultMode: 288}}
{{- if .Values.ui.expose }}
---
apiVersion: v1
kind: Service
metadata: {name: moorline-ui, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  selector: {app.kubernetes.io/name: moorline-ui}
  ports: [{name: http, port: 9465}]
{{- end }}
{{- end }}
