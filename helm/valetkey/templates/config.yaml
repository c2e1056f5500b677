{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
data:
  {{- if and .Values.config (hasKey .Values.configFiles "mcp.json") }}
  {{- fail "config and configFiles both give mcp.json; keep one of them" }}
  {{- end }}
  {{- merge dict .Values.configFiles (dict "mcp.json" (toPrettyJson .Values.config)) | toYaml | nindent 2 }}
{{- else if or .Values.config .Values.configFiles }}
{{- fail "existingConfigMap takes the place of config and configFiles, whose rules would be lost; keep one or the other" }}
{{- end }}
