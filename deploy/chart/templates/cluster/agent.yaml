{{- if ne .Values.mode "hub" }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-agent, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: {{ .Values.agent.replicas }}  # one leads, and the others stand by
  minReadySeconds: 10
  selector: {matchLabels: {app.kubernetes.io/name: moorline-agent}}
  template:
    metadata:
      labels: {{ include "moorline.labels" "agent" }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9462"}
    spec:
      serviceAccountName: moorline-agent
      priorityClassName: system-cluster-critical
      {{- include "moorline.podSettings" (list . .Values.agent) | nindent 6 }}
      {{- include "moorline.unprivilegedPod" . | nindent 6 }}
      {{- include "moorline.spread" "agent" | nindent 6 }}
      containers:
      - name: agent
        {{- include "moorline.image" . | nindent 8 }}
        args: [agent]
        envFrom: [{configMapRef: {name: moorline-agent-settings, optional: true}}]
        env:
        - {name: MOORLINE_CLUSTER, valueFrom: {secretKeyRef: {name: moorline-agent, key: cluster}}}
        - {name: MOORLINE_NATS, value: "tls://moorline-leaf.moorline-system.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_LISTEN, value: ":9462"}
        - {name: MOORLINE_WEBHOOK_LISTEN, value: ":9443"}
        {{- $management := .Values.scaling.managementKubeconfig }}
        {{- if .Values.scaling.enabled }}
        - {name: MOORLINE_SCALING, value: "true"}
        {{- else if $management.secretName }}
        {{- fail "scaling.managementKubeconfig goes with scaling.enabled=true" }}
        {{- end }}
        {{- if $management.secretName }}
        - {name: MOORLINE_MANAGEMENT_KUBECONFIG, value: /etc/moorline/management/kubeconfig}
        {{- end }}
        {{- include "moorline.settings" .Values.agent.settings }}
        ports: [{name: metrics, containerPort: 9462}, {name: webhooks, containerPort: 9443}]
        {{- include "moorline.healthProbes" . | nindent 8 }}
        # Not /readyz: only the leader passes that, so no rollout would ever finish.
        readinessProbe: {httpGet: {path: /healthz, port: webhooks, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
        lifecycle: {preStop: {sleep: {seconds: 3}}}  # until the API server has stopped calling this pod
        {{- include "moorline.unprivilegedContainer" .Values.agent | nindent 8 }}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- if $management.secretName }}
        - {name: management, mountPath: /etc/moorline/management, readOnly: true}
        {{- end }}
      volumes:
      {{- if $management.secretName }}
      - name: management
        secret:
          secretName: {{ quote $management.secretName }}
          items: [{key: {{ quote $management.key }}, path: kubeconfig}]
          defaultMode: 288
      {{- end }}
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
      - {name: credentials, secret: {secretName: moorline-agent, defaultMode: 288}}
---
{{ include "moorline.disruptionBudget" (list "agent" "moorline-system") }}
{{- end }}
