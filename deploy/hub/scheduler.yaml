# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: moorline-scheduler, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/name: moorline-scheduler}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-scheduler, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: moorline-scheduler}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorline-scheduler, app.kubernetes.io/part-of: moorline}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9461"}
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
              labelSelector: {matchLabels: {app.kubernetes.io/name: moorline-scheduler}}
      containers:
      - name: scheduler
        image: "moorline:0.1.0"
        imagePullPolicy: IfNotPresent
        args: [scheduler]
        envFrom: [{configMapRef: {name: moorline-scheduler-settings, optional: true}}]
        env:
        - {name: MOORLINE_NATS, value: "tls://moorline-nats.moorline-hub.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_REPLICAS, value: "3"}
        - {name: MOORLINE_LISTEN, value: ":9461"}
        ports: [{name: metrics, containerPort: 9461}]
        startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
        resources: {"limits":{"memory":"2Gi"},"requests":{"cpu":"250m","memory":"256Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
      volumes:
      - {name: credentials, secret: {secretName: moorline-scheduler, defaultMode: 288}}
