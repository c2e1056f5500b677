{{- if eq .Values.mode "shared" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.shared.replicas }}
  selector:
    matchLabels:
      {{- include "valetkey.selector" (list . "shared") | nindent 6 }}
  template:
    {{- include "valetkey.pod" (list . "shared") | nindent 4 }}
      containers:
        - {{ include "valetkey.container" (list . "0.0.0.0" .Values.extraAgents) | indent 10 | trim }}
          readinessProbe:
            httpGet: { path: /readyz, port: valetkey-admin }
            periodSeconds: 2
          lifecycle:
            {{- /* Calls keep arriving until the ingress has heard that the pod is going. */}}
            preStop:
              sleep: { seconds: 5 }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "valetkey.selector" (list . "shared") | nindent 4 }}
  {{- /* Keeps a caller inside the cluster on one replica. An ingress goes around this. */}}
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 8253, targetPort: 8253 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "valetkey.selector" (list . "shared") | nindent 6 }}
{{- $ingress := .Values.shared.ingress }}
{{- if $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson $ingress.annotations }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $ingress.host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /mcp
            pathType: Prefix
            backend:
              service:
                name: {{ include "valetkey.fullname" . | quote }}
                port: { name: http }
{{- end }}
{{- end }}
