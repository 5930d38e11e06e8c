# Takes Moorline's hook off every node, and the chained plugin of version 0.1.0. A pod that is ready has done so.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: moorline-cleanup, namespace: moorline-system}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: moorline-cleanup}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorline-cleanup}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      hostNetwork: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      initContainers:
      - name: uninstall
        image: moorline
        args: [node-driver, --uninstall]
        envFrom: [{configMapRef: {name: moorline-node-driver-settings, optional: true}}]
        resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 256Mi}}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: state, mountPath: /var/lib/moorline}
        - {name: cdi, mountPath: /var/run/cdi}
        - {name: cni-bin, mountPath: /opt/cni/bin}
        - {name: cni-conf, mountPath: /etc/cni/net.d}
      containers:
      - name: done
        image: moorline
        command: [sleep, 1000d]
        resources: {requests: {cpu: 1m, memory: 8Mi}, limits: {memory: 32Mi}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      volumes:
      - {name: state, hostPath: {path: /var/lib/moorline, type: DirectoryOrCreate}}
      - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
      - {name: cni-bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
      - {name: cni-conf, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
