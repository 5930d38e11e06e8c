{{- range $name, $gateway := dict "n3" "10.3.0.254" "n4" "10.4.0.254" }}
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: {{ $.Release.Name }}-{{ $name }}}
spec:
  config: '{"cniVersion": "0.3.1", "plugins": [
    {"type": "macvlan", "master": "{{ $.Values.master }}", "mode": "bridge", "mtu": {{ $.Values.mtu }},
     "capabilities": {"ips": true}, "ipam": {"type": "static", "routes": [{"dst": "0.0.0.0/0", "gw": "{{ $gateway }}"}]}},
    {"type": "tuning", "capabilities": {"mac": true}}]}'
---
{{- end }}
# It declares no capability, so the pod's address reaches the plugin in CNI_ARGS alone.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: {{ .Release.Name }}-sbi}
spec:
  config: '{"cniVersion": "0.3.1", "type": "macvlan", "master": "{{ .Values.master }}", "ipam": {"type": "static"}}'
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: {{ .Release.Name }}-oam}
spec:
  config: '{"cniVersion": "1.0.0", "type": "macvlan", "master": "{{ .Values.master }}",
    "ipam": {"type": "whereabouts", "range": "10.9.0.0/24", "range_start": "10.9.0.10", "gateway": "10.9.0.1",
             "routes": [{"dst": "192.0.2.0/24"}], "log_file": "/var/log/whereabouts.log"}}'
