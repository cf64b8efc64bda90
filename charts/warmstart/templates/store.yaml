{{- if not (include "warmstart.bucket" .) }}
{{- $name := printf "%s-store" (include "warmstart.name" .) }}
{{- $store := .Values.store }}
{{- $selector := dict "app.kubernetes.io/name" "warmstart-store" "app.kubernetes.io/instance" .Release.Name }}
{{- $size := include "warmstart.bytes" (list "store.size" $store.size 32) }}
{{- /* An upgrade takes SeaweedFS's image from the pod that ran it, until the built-in store has been Ready. */}}
{{- $seaweedfs := $store.image }}
{{- $live := include "warmstart.live" (list . "-store") | fromJson }}
{{- $before := $live.spec.template.spec }}
{{- range concat ($before.containers | default list) (ternary list ($before.initContainers | default list) (not (empty $live.status.availableReplicas))) }}
{{- if eq .name "seaweedfs" }}{{ $seaweedfs = $seaweedfs | default .image }}{{ end }}
{{- end }}
{{- $locked := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) | toJson }}
{{- if not $store.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "warmstart.metadata" (list . "-store") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $store.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ $store.size | quote }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmstart.metadata" (list . "-store" (dict "app.kubernetes.io/component" "store")) | nindent 2 }}
spec:
  replicas: 1
  minReadySeconds: 3
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- $hardened := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
        {{- merge (deepCopy ($store.podSecurityContext | default dict)) $hardened | toYaml | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with include "warmstart.scheduling" $store | trim }}{{ . | nindent 6 }}{{ end }}
      {{- if $seaweedfs }}
      {{- $roomy := dict "requests" (dict "cpu" "50m" "memory" "256Mi") "limits" (dict "memory" "2Gi") }}
      {{- $resources := mergeOverwrite (deepCopy ($store.resources | default dict)) $roomy | toJson }}
      initContainers:
        - name: seaweedfs
          image: {{ $seaweedfs | quote }}
          command: [sh, -c, 'if [ -e /data/filerldb2 ]; then cp "$(command -v weed)" /tmp/weed; else : >/tmp/weed; fi']
          resources: {{ $resources }}
          securityContext: {{ $locked }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
        - name: migrate
          image: {{ include "warmstart.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, -c, "python -m warmstart_operator.store migrate /data /tmp/weed && rm /tmp/weed"]
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ $resources }}
          securityContext: {{ $locked }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      {{- end }}
      containers:
        - name: store
          image: {{ include "warmstart.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, -m, warmstart_operator.store, serve, /data, --size={{ $size }}, --key-file=/var/run/warmstart/key]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: http, containerPort: 8333}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 1
            failureThreshold: 600
          resources:
            {{- toYaml $store.resources | nindent 12 }}
          securityContext: {{ $locked }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: key, mountPath: /var/run/warmstart, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ $store.existingClaim | default $name | quote }}
        # The gateway makes this Secret.
        - name: key
          secret: {secretName: {{ $name }}-key}
        {{- if $seaweedfs }}
        # In memory, since a node may mount the other emptyDirs noexec.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 512Mi}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmstart.metadata" (list . "-store" (dict "app.kubernetes.io/component" "store")) | nindent 2 }}
spec:
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: http, port: 8333, targetPort: http}
{{- end }}
