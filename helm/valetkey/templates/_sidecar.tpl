{{/*
What adds the sidecar to a pod. A chart that depends on this one passes .Subcharts.valetkey.
*/}}

{{/* Fields of the pod's spec. */}}
{{- define "valetkey.podSpec" -}}
serviceAccountName: {{ include "valetkey.fullname" . | quote }}
{{- /* The token opens the store, so only valetkey's container mounts it. */}}
automountServiceAccountToken: false
{{- /* In a shared namespace, /proc would show valetkey's files and environment. */}}
shareProcessNamespace: false
enableServiceLinks: false
{{- /* The usual 30 s for the agent, and then 25 s for the calls in flight. */}}
terminationGracePeriodSeconds: 60
{{- end }}

{{/* An item of initContainers. Its start-up probe holds the agent back until valetkey is ready. */}}
{{- define "valetkey.sidecar" -}}
- {{ include "valetkey.container" (list . "127.0.0.1" (prepend .Values.extraAgents .Values.agent.name)) | indent 2 | trim }}
  restartPolicy: Always
  startupProbe:
    httpGet: { path: /readyz, port: valetkey-admin }
    periodSeconds: 1
    failureThreshold: 120
{{- end }}

{{/* Items of the agent's env. */}}
{{- define "valetkey.agentEnv" -}}
- { name: VALETKEY_URL, value: "http://127.0.0.1:8253" }
- { name: VALETKEY_KEY_FILE, value: "/run/valetkey/{{ .Values.agent.name }}/key" }
{{- end }}

{{/* An item of the agent's volumeMounts: its own key folder and no other. */}}
{{- define "valetkey.agentMount" -}}
- name: valetkey-keys
  subPath: {{ .Values.agent.name | quote }}
  mountPath: /run/valetkey/{{ .Values.agent.name }}
  readOnly: true
{{- end }}

{{/* Items of the pod's volumes. */}}
{{- define "valetkey.volumes" -}}
- name: valetkey-keys
  emptyDir: { medium: Memory, sizeLimit: 8Mi }
- name: valetkey-state
  emptyDir: {}
- name: valetkey-tmp
  emptyDir: {}
- name: valetkey-config
  configMap:
    name: {{ .Values.existingConfigMap | default (include "valetkey.fullname" .) | quote }}
- name: valetkey-token
  projected:
    sources:
      - serviceAccountToken: { path: token, expirationSeconds: 3600 }
      - configMap:
          name: kube-root-ca.crt
          items: [{ key: ca.crt, path: ca.crt }]
      - downwardAPI:
          items: [{ path: namespace, fieldRef: { fieldPath: metadata.namespace } }]
{{- range $index, $name := .Values.secrets }}
- name: valetkey-secret-{{ $index }}
  secret: { secretName: {{ quote $name }} }
{{- end }}
{{- with .Values.store.seedSecret }}
- name: valetkey-seed
  secret: { secretName: {{ quote . }} }
{{- end }}
{{- with .Values.store.keySecret }}
- name: valetkey-store-key
  secret:
    secretName: {{ quote . }}
    items: [{ key: key, path: key }]
{{- end }}
{{- end }}

{{/* valetkey's container in every mode. Takes (list $ ADDRESS AGENTS). */}}
{{- define "valetkey.container" -}}
{{- $ := first . -}}
name: valetkey
image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
imagePullPolicy: {{ $.Values.image.pullPolicy }}
args: [serve]
env:
  - { name: VALETKEY_LISTEN, value: "{{ index . 1 }}:8253" }
  - { name: VALETKEY_ADMIN_LISTEN, value: "0.0.0.0:8254" }
  - { name: VALETKEY_AGENTS, value: {{ last . | join "," | default "none" | quote }} }
  - { name: VALETKEY_CONFIG, value: /etc/valetkey }
  - { name: VALETKEY_KEY_DIR, value: /run/valetkey }
  - { name: VALETKEY_STATE_DIR, value: /var/lib/valetkey/state }
  {{- if $.Values.store.enabled }}
  - { name: VALETKEY_STORE, value: "kubernetes://{{ $.Release.Namespace }}/{{ include "valetkey.storeName" $ }}" }
  {{- else if or $.Values.store.seedSecret $.Values.signIn.enabled }}
  {{- fail "store.seedSecret and signIn need store.enabled, or each pod would keep its sign-ins to itself" }}
  {{- end }}
  {{- if $.Values.store.seedSecret }}
  - { name: VALETKEY_STORE_SEED, value: /run/store-seed }
  {{- end }}
  {{- if $.Values.store.keySecret }}
  - { name: VALETKEY_STORE_KEY_FILE, value: /run/store-key/key }
  {{- end }}
  {{- with $.Values.env }}{{ toYaml . | nindent 2 }}{{ end }}
envFrom: {{ toJson $.Values.envFrom }}
ports:
  - { name: valetkey-admin, containerPort: 8254 }
livenessProbe:
  httpGet: { path: /healthz, port: valetkey-admin }
  timeoutSeconds: 5
resources: {{ toJson $.Values.resources }}
securityContext: {{ toJson $.Values.securityContext }}
volumeMounts:
  - { name: valetkey-keys, mountPath: /run/valetkey }
  - { name: valetkey-state, mountPath: /var/lib/valetkey }
  - { name: valetkey-tmp, mountPath: /tmp }
  - { name: valetkey-config, mountPath: /etc/valetkey, readOnly: true }
  - { name: valetkey-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
  {{- range $index, $name := $.Values.secrets }}
  - { name: valetkey-secret-{{ $index }}, mountPath: /run/secrets/{{ $name }}, readOnly: true }
  {{- end }}
  {{- if $.Values.store.seedSecret }}
  - { name: valetkey-seed, mountPath: /run/store-seed, readOnly: true }
  {{- end }}
  {{- if $.Values.store.keySecret }}
  - { name: valetkey-store-key, mountPath: /run/store-key, readOnly: true }
  {{- end }}
  {{- with $.Values.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
