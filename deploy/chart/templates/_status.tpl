{{/* The schema of a custom resource's status. It takes the message that the resource has until a service reads it. */}}
{{- define "moorline.readyStatus" -}}
default:
  observedGeneration: 0
  conditions:
  - {type: Ready, status: Unknown, reason: Pending, message: {{ quote . }}}
properties:
  observedGeneration: {type: integer, format: int64}
  conditions:
    type: array
    items:
      type: object
      required: [type, status]
      properties:
        type: {type: string}
        status: {type: string}
        reason: {type: string}
        message: {type: string}
        observedGeneration: {type: integer, format: int64}
        lastTransitionTime: {type: string, format: date-time}
{{- end }}

{{- define "moorline.unreadByIpam" -}}
No ipam service has read this yet. In a fleet none will: give it to `moorline apply`.
{{- end }}
