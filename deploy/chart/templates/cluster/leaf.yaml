{{- if ne .Values.mode "hub" }}
{{- $config := (.Files.Glob "files/leaf.conf").AsConfig }}
apiVersion: v1
kind: ConfigMap
metadata: {name: moorline-leaf-config, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
data:
  {{- $config | nindent 2 }}
---
# The site's own NATS server. There is one, since the agent and the nodes must meet on it when the hub is out of reach.
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-leaf, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app.kubernetes.io/name: moorline-leaf}}
  template:
    metadata:
      labels: {{ include "moorline.labels" "leaf" }}
      annotations: {moorline.dev/config: {{ sha256sum $config | trunc 16 | quote }}}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      {{- include "moorline.podSettings" (list . .Values.leaf) | nindent 6 }}
      {{- include "moorline.unprivilegedPod" . | nindent 6 }}
      containers:
      - name: nats
        {{- include "moorline.natsImage" . | nindent 8 }}
        command: [nats-server, --config, /etc/nats/config/leaf.conf]
        ports: [{name: client, containerPort: 4222}, {name: monitor, containerPort: 8222}]
        livenessProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
        {{- include "moorline.unprivilegedContainer" .Values.leaf | nindent 8 }}
        volumeMounts:
        - {name: config, mountPath: /etc/nats/config, readOnly: true}
        - {name: server, mountPath: /etc/nats/server, readOnly: true}
        - {name: uplink, mountPath: /etc/nats/uplink, readOnly: true}
      volumes:
      - {name: config, configMap: {name: moorline-leaf-config}}
      - {name: server, secret: {secretName: moorline-leaf, defaultMode: 288}}
      - {name: uplink, secret: {secretName: moorline-uplink, defaultMode: 288}}
---
apiVersion: v1
kind: Service
metadata: {name: moorline-leaf, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  selector: {app.kubernetes.io/name: moorline-leaf}
  ports: [{name: client, port: 4222}]
---
# The monitoring port asks for no credentials, so only the kubelet gets to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorline-leaf, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: moorline-leaf}}
  policyTypes: [Ingress]
  ingress: [{ports: [{port: 4222}]}]
{{- end }}
