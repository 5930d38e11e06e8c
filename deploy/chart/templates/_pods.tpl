{{/* The parts that the pods have in common. */}}

{{- define "moorline.labels" -}}
{app.kubernetes.io/name: moorline-{{ . }}, app.kubernetes.io/part-of: moorline}
{{- end }}

{{- define "moorline.selector" -}}
{matchLabels: {app.kubernetes.io/name: moorline-{{ . }}}}
{{- end }}

{{/* Takes the root. */}}
{{- define "moorline.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "moorline.natsImage" -}}
image: {{ printf "%s:%s" .Values.nats.image.repository .Values.nats.image.tag | quote }}
imagePullPolicy: {{ .Values.nats.image.pullPolicy }}
{{- end }}

{{/* Takes the root and the values of one part. */}}
{{- define "moorline.podSettings" -}}
{{- $part := index . 1 -}}
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $part.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $part.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "moorline.unprivilegedPod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes the values of one part. */}}
{{- define "moorline.unprivilegedContainer" -}}
resources: {{ toJson .resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "moorline.spread" -}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector: {{ include "moorline.selector" . }}
{{- end }}

{{- define "moorline.healthProbes" -}}
startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
{{- end }}

{{/* Turns flags into entries of `env`. A dollar sign is doubled, so that the kubelet expands nothing. */}}
{{- define "moorline.settings" -}}
{{- range $flag, $value := . }}
{{- $text := kindIs "slice" $value | ternary (join " " $value) (kindIs "string" $value | ternary $value (toJson $value)) }}
        - {name: MOORLINE_{{ $flag | upper | replace "-" "_" }}, value: {{ $text | replace "$" "$$" | toJson }}}
{{- end }}
{{- end }}

{{/* Takes a name and a namespace. */}}
{{- define "moorline.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: moorline-{{ first . }}, namespace: {{ last . }}, labels: {app.kubernetes.io/part-of: moorline}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {{ include "moorline.selector" (first .) }}
{{- end }}
