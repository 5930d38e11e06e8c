# `make manifests` writes this from deploy/chart. Change it there.
# The monitoring port asks for no credentials, so only the kubelet gets to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: moorline-leaf, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: moorline-leaf}}
  policyTypes: [Ingress]
  ingress: [{ports: [{port: 4222}]}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: moorline-leaf-config, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
data:
  leaf.conf: |
    port: 4222
    http_port: 8222
    ping_interval: "10s"
  
    # The agent and the node drivers are the users that their certificates name.
    tls {
      cert_file: "/etc/nats/server/tls.crt"
      key_file: "/etc/nats/server/tls.key"
      ca_file: "/etc/nats/server/ca.crt"
      verify_and_map: true
      timeout: 5
    }
  
    leafnodes {
      remotes: [
        {
          include "../uplink/hub.conf"
          tls {
            cert_file: "/etc/nats/uplink/tls.crt"
            key_file: "/etc/nats/uplink/tls.key"
            ca_file: "/etc/nats/uplink/ca.crt"
            timeout: 5
          }
        }
      ]
    }
  
    include "../server/users.conf"
---
apiVersion: v1
kind: Service
metadata: {name: moorline-leaf, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  selector: {app.kubernetes.io/name: moorline-leaf}
  ports: [{name: client, port: 4222}]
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
      labels: {app.kubernetes.io/name: moorline-leaf, app.kubernetes.io/part-of: moorline}
      annotations: {moorline.dev/config: "6d5b4f9d9bad82ae"}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nats
        image: "nats:2.15.1-alpine"
        imagePullPolicy: IfNotPresent
        command: [nats-server, --config, /etc/nats/config/leaf.conf]
        ports: [{name: client, containerPort: 4222}, {name: monitor, containerPort: 8222}]
        livenessProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
        resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"50m","memory":"64Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/nats/config, readOnly: true}
        - {name: server, mountPath: /etc/nats/server, readOnly: true}
        - {name: uplink, mountPath: /etc/nats/uplink, readOnly: true}
      volumes:
      - {name: config, configMap: {name: moorline-leaf-config}}
      - {name: server, secret: {secretName: moorline-leaf, defaultMode: 288}}
      - {name: uplink, secret: {secretName: moorline-uplink, defaultMode: 288}}
