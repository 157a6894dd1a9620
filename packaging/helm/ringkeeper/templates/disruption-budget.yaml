apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ringkeeper.name" . }}
  {{- include "ringkeeper.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "ringkeeper.selector" . | nindent 6 }}
