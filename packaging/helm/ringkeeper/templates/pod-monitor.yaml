{{- with .Values.metrics.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ringkeeper.name" $ }}
  {{- include "ringkeeper.metadata" $ | nindent 2 }}
    {{- range $key, $value := .labels }}
    {{ $key | quote }}: {{ include "ringkeeper.value" $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "ringkeeper.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      path: /metrics
      interval: {{ .interval | quote }}
      # A pod's address changes at each restart, and the alerts follow a member by its instance.
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance }
{{- end }}
{{- end }}
