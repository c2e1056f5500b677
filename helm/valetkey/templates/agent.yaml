{{- if eq .Values.mode "deployment" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "valetkey.metadata" (list . "-agent") | nindent 2 }}
spec:
  replicas: {{ .Values.deployment.replicas }}
  selector:
    matchLabels:
      {{- include "valetkey.selector" (list . "agent") | nindent 6 }}
  template:
    {{- include "valetkey.agentPod" . | nindent 4 }}
{{- else if eq .Values.mode "job" }}
{{- $pod := include "valetkey.agentPod" . }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job's pod cannot be changed, so another pod makes another Job. */}}
  {{- include "valetkey.metadata" (list . (print "-" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  {{- toYaml .Values.job | nindent 2 }}
  template:
    {{- $pod | nindent 4 }}
      restartPolicy: Never
{{- end }}
