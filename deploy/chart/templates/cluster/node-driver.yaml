{{- if ne .Values.mode "hub" }}
{{- $paths := .Values.nodeDriver.paths }}
{{- $plugins := clean (print $paths.kubelet "/plugins/cni.dra.networking.x-k8s.io") | quote }}
{{- $registry := clean (print $paths.kubelet "/plugins_registry") | quote }}
{{- /* Only a path that is not the driver's default becomes a variable, so that an overlay's settings still count. */}}
{{- $settings := deepCopy .Values.nodeDriver.settings }}
{{- range list
  (list "kubelet-dir" $paths.kubelet "/var/lib/kubelet")
  (list "cni-bin-dir" $paths.cniBin "/opt/cni/bin")
  (list "cni-conf-dir" $paths.cniConf "/etc/cni/net.d")
  (list "nri-socket" $paths.nriSocket "/var/run/nri/nri.sock")
  (list "cdi-dir" $paths.cdi "/var/run/cdi")
  (list "state-dir" $paths.state "/var/lib/moorline") }}
{{- if ne (index . 1) (last .) }}
{{- $_ := set $settings (first .) (index . 1) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: moorline-node-driver, namespace: moorline-system, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  selector: {matchLabels: {app.kubernetes.io/name: moorline-node-driver}}
  template:
    metadata:
      labels: {{ include "moorline.labels" "node-driver" }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: moorline-node-driver
      priorityClassName: system-node-critical
      hostNetwork: true
      {{- include "moorline.podSettings" (list . .Values.nodeDriver) | nindent 6 }}
      dnsPolicy: ClusterFirstWithHostNet
      containers:
      - name: node-driver
        {{- include "moorline.image" . | nindent 8 }}
        args: [node-driver]
        envFrom: [{configMapRef: {name: moorline-node-driver-settings, optional: true}}]
        env:
        - {name: MOORLINE_CLUSTER, valueFrom: {secretKeyRef: {name: moorline-node-driver, key: cluster}}}
        - {name: MOORLINE_NATS, value: "tls://moorline-leaf.moorline-system.svc:4222"}
        - {name: MOORLINE_CREDENTIALS, value: /etc/moorline/credentials}
        - {name: MOORLINE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: MOORLINE_LISTEN, value: "[$(POD_IP)]:9464"}
        {{- include "moorline.settings" $settings }}
        ports: [{name: metrics, containerPort: 9464}]
        {{- include "moorline.healthProbes" . | nindent 8 }}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
        resources: {{ toJson .Values.nodeDriver.resources }}
        # The CNI plugins that it runs enter pods' network namespaces and write to /proc/sys.
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: credentials, mountPath: /etc/moorline/credentials, readOnly: true}
        # The kubelet and the runtime pass these four by path, so each must be where the host has it.
        - {name: state, mountPath: {{ quote $paths.state }}}
        - {name: plugins, mountPath: {{ $plugins }}}
        - {name: registry, mountPath: {{ $registry }}}
        - {name: netns, mountPath: {{ quote $paths.netns }}, mountPropagation: HostToContainer}
        - {name: nri, mountPath: {{ dir $paths.nriSocket | quote }}}
        - {name: cdi, mountPath: {{ quote $paths.cdi }}}
        - {name: tuning, mountPath: /etc/cni/tuning, readOnly: true}
        # These two are read for the plugins and for Multus, and written only to remove the chained plugin of version 0.1.0.
        - {name: cni-bin, mountPath: {{ quote $paths.cniBin }}}
        - {name: cni-conf, mountPath: {{ quote $paths.cniConf }}}
        - {name: cni-run, mountPath: /run/cni}
        - {name: cni-state, mountPath: /var/lib/cni}
        {{- range $number, $path := $paths.readOnly }}
        - {name: read-only-{{ $number }}, mountPath: {{ quote $path }}, readOnly: true}
        {{- end }}
      volumes:
      - {name: credentials, secret: {secretName: moorline-node-driver, defaultMode: 288}}
      - {name: state, hostPath: {path: {{ quote $paths.state }}, type: DirectoryOrCreate}}
      - {name: plugins, hostPath: {path: {{ $plugins }}, type: DirectoryOrCreate}}
      - {name: registry, hostPath: {path: {{ $registry }}, type: Directory}}
      - {name: netns, hostPath: {path: {{ quote $paths.netns }}, type: DirectoryOrCreate}}
      - {name: nri, hostPath: {path: {{ dir $paths.nriSocket | quote }}, type: DirectoryOrCreate}}
      - {name: cdi, hostPath: {path: {{ quote $paths.cdi }}, type: DirectoryOrCreate}}
      - {name: tuning, hostPath: {path: /etc/cni/tuning, type: DirectoryOrCreate}}
      - {name: cni-bin, hostPath: {path: {{ quote $paths.cniBin }}, type: DirectoryOrCreate}}
      - {name: cni-conf, hostPath: {path: {{ quote $paths.cniConf }}, type: DirectoryOrCreate}}
      - {name: cni-run, hostPath: {path: /run/cni, type: DirectoryOrCreate}}
      - {name: cni-state, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
      {{- range $number, $path := $paths.readOnly }}
      - {name: read-only-{{ $number }}, hostPath: {path: {{ quote $path }}, type: Directory}}
      {{- end }}
{{- end }}
