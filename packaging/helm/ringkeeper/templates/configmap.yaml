{{- /*
The first three members found the ensemble, and every later one joins by a reconfig. So no member's file
depends on replicaCount, and no two sets of members can each find a quorum while the number changes.
*/}}
{{- $founders := 3 }}
{{- if lt (int .Values.replicaCount) $founders }}
{{- fail "replicaCount must be 3 or more" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ringkeeper.name" . }}
  {{- include "ringkeeper.metadata" . | nindent 2 }}
data:
  {{- (.Files.Glob "scripts/*").AsConfig | nindent 2 }}
  {{- range $id := untilStep 1 (add1 .Values.replicaCount | int) 1 }}
  zoo-{{ $id }}.cfg: |
    {{- include "ringkeeper.settings" $ | trim | nindent 4 }}
    {{- range untilStep 1 (add1 $founders | int) 1 }}
    {{ include "ringkeeper.memberLine" (dict "root" $ "id" . "role" "participant") }}
    {{- end }}
    {{- if gt $id $founders }}
    {{ include "ringkeeper.memberLine" (dict "root" $ "id" $id "role" "observer") }}
    {{- end }}
  {{- end }}
