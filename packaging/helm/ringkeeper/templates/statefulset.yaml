{{- $name := include "ringkeeper.name" . }}
{{- $backup := .Values.backup }}
{{- if and $backup.destination (not (hasPrefix "s3://" $backup.destination)) }}
{{- if not (and $backup.existingClaim (regexMatch "^/backup(/|$)" $backup.destination)) }}
{{- fail "backup.destination must be an s3:// URL, or a folder under /backup with backup.existingClaim" }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  {{- include "ringkeeper.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  serviceName: {{ $name }}-members
  # No member is ready before a quorum has started.
  podManagementPolicy: Parallel
  updateStrategy: { type: RollingUpdate }
  selector:
    matchLabels:
      {{- include "ringkeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ringkeeper.selector" . | nindent 8 }}
      annotations:
        # A change of settings restarts the members one at a time. A change of replicaCount restarts none.
        checksum/settings: {{ include "ringkeeper.settings" . | sha256sum }}
        kubectl.kubernetes.io/default-container: ringkeeper
        {{- if .Values.metrics.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
        prometheus.io/path: /metrics
        {{- end }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ $key | quote }}: {{ include "ringkeeper.value" $value | quote }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named ringkeeper would add variables that begin with RINGKEEPER_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $key := list "affinity" "nodeSelector" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ringkeeper.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: ringkeeper
          {{- include "ringkeeper.container" . | nindent 10 }}
          command:
            - bash
            - /conf/serve
            {{- range $key, $value := .Values.flags }}
            - {{ printf "-D%s=%s" $key (include "ringkeeper.value" $value) | quote }}
            {{- end }}
          ports:
            {{- range $port, $number := include "ringkeeper.clientPorts" . | fromYaml }}
            - { name: {{ $port }}, containerPort: {{ $number }} }
            {{- end }}
            - { name: quorum, containerPort: 2888 }
            - { name: election, containerPort: 3888 }
            - { name: admin, containerPort: 8080 }
          # Allows ten minutes for loading the data.
          startupProbe:
            httpGet: { path: /health/live, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # A member without a quorum is live: a restart would not help.
          livenessProbe:
            httpGet: { path: /health/live, port: admin }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health/ready, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: conf, mountPath: /conf, readOnly: true }
            - { name: run, mountPath: /run/ringkeeper }
            - { name: data, mountPath: /data }
            {{- if .Values.storage.log.size }}
            - { name: log, mountPath: /datalog }
            {{- end }}
            {{- range $side, $tls := .Values.tls }}
            {{- if $tls.secretName }}
            - { name: tls-{{ $side }}, mountPath: /tls/{{ $side }}, readOnly: true }
            {{- end }}
            {{- end }}
        {{- if $backup.destination }}
        - name: backup
          {{- include "ringkeeper.container" . | nindent 10 }}
          command: [bash, /conf/backup, {{ $backup.destination | quote }}, --keep, {{ $backup.keep | quote }}]
          {{- with $backup.secretName }}
          envFrom:
            - secretRef: { name: {{ . | quote }} }
          {{- end }}
          resources: {{ toJson $backup.resources }}
          volumeMounts:
            - { name: conf, mountPath: /conf, readOnly: true }
            - { name: data, mountPath: /data }
            {{- if $backup.existingClaim }}
            - { name: backup, mountPath: /backup }
            {{- end }}
        {{- end }}
      volumes:
        - name: conf
          configMap: { name: {{ $name }} }
        - name: run
          emptyDir: {}
        {{- range $side, $tls := .Values.tls }}
        {{- with $tls.secretName }}
        - name: tls-{{ $side }}
          secret: { secretName: {{ . | quote }}, defaultMode: 288 } # 0440
        {{- end }}
        {{- end }}
        {{- if and $backup.destination $backup.existingClaim }}
        - name: backup
          persistentVolumeClaim: { claimName: {{ $backup.existingClaim | quote }} }
        {{- end }}
  volumeClaimTemplates:
    {{- range $volume, $claim := .Values.storage }}
    {{- if or $claim.size (eq $volume "data") }}
    - metadata: { name: {{ $volume }} }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $claim.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: { storage: {{ required "set storage.data.size" $claim.size | quote }} }
    {{- end }}
    {{- end }}
