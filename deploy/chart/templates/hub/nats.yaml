{{- if ne .Values.mode "site" }}
{{- $config := (.Files.Glob "files/{nats,routes}.conf").AsConfig }}
apiVersion: v1
kind: ConfigMap
metadata: {name: moorline-nats-config, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
data:
  {{- $config | nindent 2 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: moorline-nats, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: 3
  serviceName: moorline-routes
  podManagementPolicy: Parallel  # none is ready without a majority
  selector: {matchLabels: {app.kubernetes.io/name: moorline-nats}}
  template:
    metadata:
      labels: {{ include "moorline.labels" "nats" }}
      annotations: {moorline.dev/config: {{ sha256sum $config | trunc 16 | quote }}}
    spec:
      automountServiceAccountToken: false
      {{- include "moorline.podSettings" (list . .Values.nats) | nindent 6 }}
      {{- include "moorline.unprivilegedPod" . | nindent 6 }}
      {{- include "moorline.spread" "nats" | nindent 6 }}
      containers:
      - name: nats
        {{- include "moorline.natsImage" . | nindent 8 }}
        command: [nats-server, --config, /etc/nats/config/nats.conf]
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: ROUTE_ADDRESS, value: "$(POD_NAME).moorline-routes.moorline-hub.svc:6222"}
        - {name: GOMEMLIMIT, value: {{ quote .Values.nats.goMemoryLimit }}}
        ports:
        - {name: client, containerPort: 4222}
        - {name: routes, containerPort: 6222}
        - {name: leaf, containerPort: 7422}
        - {name: monitor, containerPort: 8222}
        startupProbe: {httpGet: {path: /, port: monitor}, periodSeconds: 2, failureThreshold: 150}
        livenessProbe: {httpGet: {path: /, port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
        # Ready means that its copies have caught up, so a rollout never takes down a second server too soon.
        readinessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
        {{- include "moorline.unprivilegedContainer" .Values.nats | nindent 8 }}
        volumeMounts:
        - {name: config, mountPath: /etc/nats/config, readOnly: true}
        - {name: server, mountPath: /etc/nats/server, readOnly: true}
        - {name: routes, mountPath: /etc/nats/routes, readOnly: true}
        - {name: data, mountPath: /data}
      volumes:
      - {name: config, configMap: {name: moorline-nats-config}}
      - {name: server, secret: {secretName: moorline-nats, defaultMode: 288}}
      - {name: routes, secret: {secretName: moorline-routes, defaultMode: 288}}
  volumeClaimTemplates:
  - apiVersion: v1  # the API server adds these two, which Argo CD would show as a difference
    kind: PersistentVolumeClaim
    metadata: {name: data, labels: {app.kubernetes.io/part-of: moorline}}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ quote .Values.nats.storage.size }}}}
      {{- with .Values.nats.storage.className }}
      storageClassName: {{ quote . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: moorline-routes, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  selector: {app.kubernetes.io/name: moorline-nats}
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{name: routes, port: 6222}]
---
apiVersion: v1
kind: Service
metadata: {name: moorline-nats, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  selector: {app.kubernetes.io/name: moorline-nats}
  ports: [{name: client, port: 4222}, {name: leaf, port: 7422}]
{{- if eq .Values.mode "hub" }}
---
# For sites and people outside the cluster. Whatever stands in front of it must pass TCP through, not end TLS.
apiVersion: v1
kind: Service
metadata:
  name: moorline-gateway
  namespace: moorline-hub
  labels: {app.kubernetes.io/part-of: moorline}
  {{- with .Values.gateway.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  selector: {app.kubernetes.io/name: moorline-nats}
  type: {{ .Values.gateway.type }}
  ports: [{name: client, port: 4222}, {name: leaf, port: 7422}]
{{- end }}
---
{{ include "moorline.disruptionBudget" (list "nats" "moorline-hub") }}
---
# The monitoring port asks for no credentials, so only the kubelet gets to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorline-nats, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: moorline-nats}}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 4222}, {port: 7422}]
  - ports: [{port: 6222}]
    from: [{podSelector: {matchLabels: {app.kubernetes.io/name: moorline-nats}}}]
{{- end }}
