# `make manifests` writes this from deploy/chart. Change it there.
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: moorline-nats, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/name: moorline-nats}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: moorline-nats-config, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
data:
  nats.conf: |
    server_name: $POD_NAME
    port: 4222
    http_port: 8222
    ping_interval: "10s"
  
    # Without sync_interval, a write is acknowledged up to two minutes before it reaches the disk.
    jetstream { store_dir: "/data", sync_interval: always }
  
    # A client or a site is the user that its certificate names.
    tls {
      cert_file: "/etc/nats/server/tls.crt"
      key_file: "/etc/nats/server/tls.key"
      ca_file: "/etc/nats/server/ca.crt"
      verify_and_map: true
      timeout: 5
    }
  
    leafnodes {
      port: 7422
      no_advertise: true
      tls {
        cert_file: "/etc/nats/server/tls.crt"
        key_file: "/etc/nats/server/tls.key"
        ca_file: "/etc/nats/server/ca.crt"
        verify_and_map: true
        timeout: 5
      }
    }
  
    include "routes.conf"
    include "../server/accounts.conf"
  routes.conf: |
    cluster {
      name: "moorline"
      port: 6222
      advertise: $ROUTE_ADDRESS
      no_advertise: true
      routes: [
        "nats://moorline-nats-0.moorline-routes.moorline-hub.svc:6222"
        "nats://moorline-nats-1.moorline-routes.moorline-hub.svc:6222"
        "nats://moorline-nats-2.moorline-routes.moorline-hub.svc:6222"
      ]
      # Whoever has a certificate of this authority can join as a server, so it signs no other.
      tls {
        cert_file: "/etc/nats/routes/tls.crt"
        key_file: "/etc/nats/routes/tls.key"
        ca_file: "/etc/nats/routes/ca.crt"
        timeout: 5
      }
    }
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
---
# For sites and people outside the cluster. Whatever stands in front of it must pass TCP through, not end TLS.
apiVersion: v1
kind: Service
metadata:
  name: moorline-gateway
  namespace: moorline-hub
  labels: {app.kubernetes.io/part-of: moorline}
spec:
  selector: {app.kubernetes.io/name: moorline-nats}
  type: LoadBalancer
  ports: [{name: client, port: 4222}, {name: leaf, port: 7422}]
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
      labels: {app.kubernetes.io/name: moorline-nats, app.kubernetes.io/part-of: moorline}
      annotations: {moorline.dev/config: "763b00b5027c4a48"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app.kubernetes.io/name: moorline-nats}}
      containers:
      - name: nats
        image: "nats:2.15.1-alpine"
        imagePullPolicy: IfNotPresent
        command: [nats-server, --config, /etc/nats/config/nats.conf]
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: ROUTE_ADDRESS, value: "$(POD_NAME).moorline-routes.moorline-hub.svc:6222"}
        - {name: GOMEMLIMIT, value: "1800MiB"}
        ports:
        - {name: client, containerPort: 4222}
        - {name: routes, containerPort: 6222}
        - {name: leaf, containerPort: 7422}
        - {name: monitor, containerPort: 8222}
        startupProbe: {httpGet: {path: /, port: monitor}, periodSeconds: 2, failureThreshold: 150}
        livenessProbe: {httpGet: {path: /, port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
        # Ready means that its copies have caught up, so a rollout never takes down a second server too soon.
        readinessProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
        resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"100m","memory":"256Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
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
      resources: {requests: {storage: "10Gi"}}
