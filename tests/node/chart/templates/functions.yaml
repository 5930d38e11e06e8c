apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}-upf}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: upf}}
  template:
    metadata:
      labels: {app: upf}
      annotations:
        k8s.v1.cni.cncf.io/networks: '[
          {"name": "{{ .Release.Name }}-n3", "interface": "n3", "ips": ["10.3.0.1/24"], "gateway": ["10.3.0.254"]},
          {"name": "{{ .Release.Name }}-n4", "interface": "n4", "ips": ["10.4.0.1/24", "fd00:4::1/64"],
           "mac": "02:00:00:00:04:01"},
          {"name": "{{ .Release.Name }}-sbi", "cni-args": {"ips": ["10.5.0.1/24"]}}]'
    spec: {{- include "core.pod" . | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ .Release.Name }}-smf}
spec:
  selector: {matchLabels: {app: smf}}
  template:
    metadata:
      labels: {app: smf}
      annotations:
        k8s.v1.cni.cncf.io/networks: '[
          {"name": "{{ .Release.Name }}-n4", "interface": "n4", "ips": ["10.4.0.2/24"]},
          {"name": "{{ .Release.Name }}-sbi", "ips": ["10.5.0.2/24"], "default-route": ["10.5.0.254"]}]'
    spec: {{- include "core.pod" . | nindent 6 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Release.Name }}-probe}
spec:
  selector: {matchLabels: {app: probe}}
  template:
    metadata:
      labels: {app: probe}
      annotations: {k8s.v1.cni.cncf.io/networks: "{{ .Release.Name }}-oam@n4, infra/shared"}
    spec: {{- include "core.pod" . | nindent 6 }}
