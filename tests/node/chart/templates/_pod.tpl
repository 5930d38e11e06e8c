{{- define "core.pod" -}}
terminationGracePeriodSeconds: 1
automountServiceAccountToken: false
dnsPolicy: Default
initContainers: [{name: wait, image: {{ .Values.image }}, command: [/busybox, ip, link, show, n4]}]
containers: [{name: main, image: {{ .Values.image }}}]
{{- end }}
