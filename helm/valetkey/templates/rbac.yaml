apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
automountServiceAccountToken: false
{{- if .Values.store.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
{{- /* valetkey creates both objects by server-side apply, the one kind of `create` that a name can limit. */}}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "valetkey.storeName" . | quote }}]
    verbs: [get, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "valetkey.storeName" . | quote }}]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "valetkey.metadata" (list . "") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "valetkey.fullname" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "valetkey.fullname" . | quote }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
