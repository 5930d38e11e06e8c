{{- if ne .Values.mode "site" }}
{{ include "moorline.hubService" (list . "scheduler" 9461) }}
{{- end }}
