{{- if ne .Values.mode "site" }}
{{ include "moorline.hubService" (list . "ipam" 9463) }}
{{- end }}
