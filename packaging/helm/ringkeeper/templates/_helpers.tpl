{{/* Short enough that the label with a pod's revision stays within 63 characters. */}}
{{- define "ringkeeper.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) }}
{{- $name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "ringkeeper.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ringkeeper.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ringkeeper.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The domain under which each pod has its name. */}}
{{- define "ringkeeper.memberDomain" -}}
{{ include "ringkeeper.name" . }}-members.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* A map from each open client port's name to its number. */}}
{{- define "ringkeeper.clientPorts" -}}
{{- with .Values.tls.clients }}
{{- if or .allowPlain (not .secretName) }}
client: 2181
{{- end }}
{{- if .secretName }}
client-tls: 2281
{{- end }}
{{- end }}
{{- end }}

{{/* What all containers have in common. */}}
{{- define "ringkeeper.container" -}}
{{- $repository := required "set image.repository to an image built from packaging/container/Dockerfile" .Values.image.repository -}}
image: {{ printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: POD_NAME
    valueFrom: { fieldRef: { fieldPath: metadata.name } }
  - { name: ZOOCFGDIR, value: /run/ringkeeper }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}
