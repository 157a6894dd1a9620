{{/* Helm reads numbers as floats, and would print 4194304 as 4.194304e+06. */}}
{{- define "ringkeeper.value" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* The lines of zoo.cfg that all members share. */}}
{{- define "ringkeeper.settings" -}}
{{- $ports := include "ringkeeper.clientPorts" . | fromYaml }}
{{- $own := dict "dataDir" "/data" "reconfigEnabled" true "standaloneEnabled" false "quorumListenOnAllIPs" true }}
{{- $_ := merge $own (dict "admin.enableServer" true "admin.serverPort" 8080) }}
{{- if .Values.storage.log.size }}
{{- $_ := set $own "dataLogDir" "/datalog" }}
{{- end }}
{{- with $ports.client }}
{{- $_ := set $own "clientPort" . }}
{{- end }}
{{- with get $ports "client-tls" }}
{{- $_ := merge $own (dict "secureClientPort" . "client.certReload" true) }}
{{- $_ := merge $own (dict "ssl.keyStore.location" "/tls/clients" "ssl.trustStore.location" "/tls/clients/ca.crt") }}
{{- end }}
{{- $defaults := dict }}
{{- if .Values.tls.members.secretName }}
{{- $_ := merge $own (dict "ssl.quorum.keyStore.location" "/tls/members" "ssl.quorum.trustStore.location" "/tls/members/ca.crt") }}
{{- $defaults = dict "sslQuorum" true "sslQuorumReloadCertFiles" true }}
{{- end }}
{{- range $key, $value := .Values.config }}
{{- if or (hasKey $own $key) (regexMatch `^(server\.|dataLogDir$|(c|secureC)lientPort|admin\.serverAddress$|dynamicConfigFile$)` $key) }}
{{- fail (printf "remove %s from config: the chart sets the directories, the ports, the stores and the members" $key) }}
{{- end }}
{{- if or (kindIs "map" $value) (kindIs "slice" $value) }}
{{- fail (printf "config.%s must be one value; with --set, write each dot in a key as \\." $key) }}
{{- end }}
{{- $_ := set $defaults $key $value }}
{{- end }}
{{- range $key, $value := mergeOverwrite $defaults $own }}
{{ $key }}={{ include "ringkeeper.value" $value | replace "\\" "\\\\" | replace "\n" "\\n" }}
{{- end }}
{{- end }}

{{/* The server.N line of member `id`, in the given `role`. The client ports are settings, so that they can change. */}}
{{- define "ringkeeper.memberLine" -}}
server.{{ .id }}={{ include "ringkeeper.name" .root }}-{{ sub .id 1 }}.{{ include "ringkeeper.memberDomain" .root }}:2888:3888:{{ .role }}
{{- end }}
