{{/* A pod template up to its containers, which the caller adds. Takes (list $ COMPONENT). */}}
{{- define "valetkey.pod" -}}
{{- $ := first . -}}
metadata:
  labels:
    {{- include "valetkey.selector" . | nindent 4 }}
    {{- with $.Values.pod.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations: {{ toJson $.Values.pod.annotations }}
spec:
  {{- include "valetkey.podSpec" $ | fromYaml | merge (deepCopy $.Values.pod.spec) | toYaml | nindent 2 }}
  volumes:
    {{- include "valetkey.volumes" $ | nindent 4 }}
    {{- if eq (last .) "agent" }}
    - name: agent-home
      emptyDir: {}
    {{- end }}
    {{- with $.Values.pod.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{- define "valetkey.agentPod" -}}
{{- $agent := .Values.agent -}}
{{- range $agent.volumeMounts }}
{{- if hasPrefix "valetkey-" .name }}
{{- fail (printf "agent.volumeMounts: %s is valetkey's, and would show the agent its credentials or rules; mount a volume from pod.volumes" .name) }}
{{- end }}
{{- end }}
{{- include "valetkey.pod" (list . "agent") }}
  initContainers:
    {{- include "valetkey.sidecar" . | nindent 4 }}
  containers:
    - name: agent
      image: {{ $agent.image | default "docker.io/library/busybox:1.37" | quote }}
      command: {{ $agent.command | default (empty $agent.image | ternary (list "sleep" "infinity") list) | toJson }}
      args: {{ toJson $agent.args }}
      workingDir: {{ quote $agent.workingDir }}
      env:
        - { name: HOME, value: /home/agent }
        {{- include "valetkey.agentEnv" . | nindent 8 }}
        {{- with $agent.env }}{{ toYaml . | nindent 8 }}{{ end }}
      envFrom: {{ toJson $agent.envFrom }}
      resources: {{ toJson $agent.resources }}
      securityContext: {{ toJson $agent.securityContext }}
      volumeMounts:
        - { name: agent-home, mountPath: /home/agent }
        {{- include "valetkey.agentMount" . | nindent 8 }}
        {{- with $agent.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
