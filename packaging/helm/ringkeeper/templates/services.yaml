apiVersion: v1
kind: Service
metadata:
  name: {{ include "ringkeeper.name" . }}
  {{- include "ringkeeper.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "ringkeeper.selector" . | nindent 4 }}
  ports:
    {{- range $port, $number := include "ringkeeper.clientPorts" . | fromYaml }}
    - { name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }} }
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ringkeeper.name" . }}-members
  {{- include "ringkeeper.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # The members must find one another in order to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "ringkeeper.selector" . | nindent 4 }}
  ports:
    - { name: quorum, port: 2888, targetPort: quorum }
    - { name: election, port: 3888, targetPort: election }
    - { name: admin, port: 8080, targetPort: admin }
