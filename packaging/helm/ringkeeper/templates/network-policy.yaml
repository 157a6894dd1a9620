{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "ringkeeper.name" . }}
  {{- include "ringkeeper.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "ringkeeper.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "ringkeeper.selector" . | nindent 14 }}
    - from: {{ toJson .Values.networkPolicy.clientsFrom }}
      ports:
        {{- range include "ringkeeper.clientPorts" . | fromYaml }}
        - port: {{ . }}
        {{- end }}
    - from: {{ toJson .Values.networkPolicy.adminFrom }}
      ports:
        - port: 8080
{{- end }}
