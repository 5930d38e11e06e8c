# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: moorline-agent, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/name: moorline-agent}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-agent, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: 2  # one leads, and the others stand by
  minReadySeconds: 10
  selector: {matchLabels: {app.kubernetes.io/name: moorline-agent}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorline-agent, app.kubernetes.io/part-of: moorline}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9462"}
    spec:
      serviceAccountName: moorline-agent
      priorityClassName: system-cluster-critical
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
              labelSelector: {matchLabels: {app.kubernetes.io/name: moorline-agent}}
      containers:
      - name: agent
        image: "moorline:0.1.0"
        imagePullPolicy: IfNotPresent
        args: [agent]
        envFrom: [{configMapRef: {name: moorline-agent-settings, optional: true}}]
        env:
        - {name: MOORLINE_CLUSTER, valueFrom: {secretKeyRef: {name: moorline-agent, key: cluster}}}
        - {name: MOORLINE_NATS, value: "tls://moorline-leaf.moorline-system.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_LISTEN, value: ":9462"}
        - {name: MOORLINE_WEBHOOK_LISTEN, value: ":9443"}
        ports: [{name: metrics, containerPort: 9462}, {name: webhooks, containerPort: 9443}]
        startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
        # Not /readyz: only the leader passes that, so no rollout would ever finish.
        readinessProbe: {httpGet: {path: /healthz, port: webhooks, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
        lifecycle: {preStop: {sleep: {seconds: 3}}}  # until the API server has stopped calling this pod
        resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"250m","memory":"256Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
      - {name: credentials, secret: {secretName: moorline-agent, defaultMode: 288}}
