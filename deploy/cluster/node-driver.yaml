# `make manifests` writes this from deploy/chart. Change it there.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: moorline-node-driver, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  selector: {matchLabels: {app.kubernetes.io/name: moorline-node-driver}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorline-node-driver, app.kubernetes.io/part-of: moorline}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: moorline-node-driver
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      dnsPolicy: ClusterFirstWithHostNet
      containers:
      - name: node-driver
        image: "moorline:0.1.0"
        imagePullPolicy: IfNotPresent
        args: [node-driver]
        envFrom: [{configMapRef: {name: moorline-node-driver-settings, optional: true}}]
        env:
        - {name: MOORLINE_CLUSTER, valueFrom: {secretKeyRef: {name: moorline-node-driver, key: cluster}}}
        - {name: MOORLINE_NATS, value: "tls://moorline-leaf.moorline-system.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: MOORLINE_LISTEN, value: "[$(POD_IP)]:9464"}
        ports: [{name: metrics, containerPort: 9464}]
        startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
        resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"50m","memory":"192Mi"}}
        # The CNI plugins that it runs enter pods' network namespaces and write to /proc/sys.
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
        # The kubelet and the runtime pass these four by path, so each must be where the host has it.
        - {name: state, mountPath: "/var/lib/moorline"}
        - {name: plugins, mountPath: "/var/lib/kubelet/plugins/cni.dra.networking.x-k8s.io"}
        - {name: registry, mountPath: "/var/lib/kubelet/plugins_registry"}
        - {name: netns, mountPath: "/var/run/netns", mountPropagation: HostToContainer}
        - {name: nri, mountPath: "/var/run/nri"}
        - {name: cdi, mountPath: "/var/run/cdi"}
        - {name: tuning, mountPath: /etc/cni/tuning, readOnly: true}
        # These two are read for the plugins and for Multus, and written only to remove the chained plugin of version 0.1.0.
        - {name: cni-bin, mountPath: "/opt/cni/bin"}
        - {name: cni-conf, mountPath: "/etc/cni/net.d"}
        - {name: cni-run, mountPath: /run/cni}
        - {name: cni-state, mountPath: /var/lib/cni}
      volumes:
      - {name: credentials, secret: {secretName: moorline-node-driver, defaultMode: 288}}
      - {name: state, hostPath: {path: "/var/lib/moorline", type: DirectoryOrCreate}}
      - {name: plugins, hostPath: {path: "/var/lib/kubelet/plugins/cni.dra.networking.x-k8s.io", type: DirectoryOrCreate}}
      - {name: registry, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}}
      - {name: netns, hostPath: {path: "/var/run/netns", type: DirectoryOrCreate}}
      - {name: nri, hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}}
      - {name: cdi, hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}}
      - {name: tuning, hostPath: {path: /etc/cni/tuning, type: DirectoryOrCreate}}
      - {name: cni-bin, hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}}
      - {name: cni-conf, hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}}
      - {name: cni-run, hostPath: {path: /run/cni, type: DirectoryOrCreate}}
      - {name: cni-state, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
