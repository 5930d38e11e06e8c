# `make manifests` writes this from deploy/chart. Change it there.
# The page has no login. While it listens on its pod's loopback, only `kubectl port-forward` reaches it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorline-ui, namespace: moorline-hub, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  replicas: 1
  selector: {matchLabels: {app.kubernetes.io/name: moorline-ui}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorline-ui, app.kubernetes.io/part-of: moorline}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: ui
        image: "moorline:0.1.0"
        imagePullPolicy: IfNotPresent
        args: [ui]
        envFrom: [{configMapRef: {name: moorline-ui-settings, optional: true}}]
        env:
        - {name: MOORLINE_NATS, value: "tls://moorline-nats.moorline-hub.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_LISTEN, value: "127.0.0.1:9465"}
        ports: [{name: http, containerPort: 9465}]
        startupProbe: {exec: {command: [moorline-probe]}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60}
        livenessProbe: {exec: {command: [moorline-probe]}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {exec: {command: [moorline-probe]}, timeoutSeconds: 5}
        resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"10m","memory":"96Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
      volumes:
      - {name: credentials, secret: {secretName: moorline-ui, defaultMode: 288}}
