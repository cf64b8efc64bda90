{{/* Leaves room for the longest suffix. A Service may not start with a digit, and with `vllm` it would set VLLM_* in pods. */}}
{{- define "warmstart.name" -}}
{{- ternary .Release.Name (printf "warmstart-%s" .Release.Name) (hasPrefix "warmstart" .Release.Name) | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "warmstart.image" -}}
{{- $repository := .Values.image.repository -}}
{{- $tag := .Values.image.tag -}}
{{- if regexMatch "(:[^/]*$|@)" $repository }}
{{- fail "image.repository holds a tag or a digest: move that to image.tag, as in 0.2.0 or 0.2.0@sha256:..." }}
{{- end }}
{{- if not (kindIs "string" $tag) }}
{{- /* Only `--set` gives an int64. Reused values lose that type, and then name the image that is running. */}}
{{- $isExact := kindIs "int64" $tag }}
{{- $tag = $tag | int64 | toString }}
{{- range (((include "warmstart.live" (list . "-controller") | fromJson).spec).template).spec.containers }}
{{- $isExact = or $isExact (eq .image (printf "%s:%s" $repository $tag)) }}
{{- end }}
{{- if not $isExact }}{{ fail "image.tag was read as a number, which can change it, as 1.10 to 1.1: put it in quotes" }}{{ end }}
{{- end -}}
{{ $repository }}:{{ $tag | default .Chart.AppVersion }}
{{- end }}

{{/* One of the release's Deployments as the cluster has it, in JSON. Takes (list ROOT SUFFIX). */}}
{{- define "warmstart.live" -}}
{{- $root := first . -}}
{{- $found := dict -}}
{{- if $root.Release.IsUpgrade -}}
{{- $found = lookup "apps/v1" "Deployment" $root.Release.Namespace (printf "%s%s" (include "warmstart.name" $root) (last .)) -}}
{{- end -}}
{{- $found | default (dict "spec" (dict "template" (dict "spec" dict)) "status" dict) | toJson -}}
{{- end }}

{{/* The user's own bucket. Empty if the chart runs the built-in store. */}}
{{- define "warmstart.bucket" -}}
{{- ((.Values.cache).store).bucket | default "" -}}
{{- end }}

{{- define "warmstart.storeUrl" -}}
http://{{ include "warmstart.name" . }}-store.{{ .Release.Namespace }}.svc:8333
{{- end }}

{{/* A quantity in bytes. Takes (list VALUE'S-NAME QUANTITY LEAST-IN-MiB). */}}
{{- define "warmstart.bytes" -}}
{{- $text := index . 1 | toJson | trimAll "\"" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $number := regexFind "^[0-9]*\\.?[0-9]+([eE][0-9]+)?" $text -}}
{{- $bytes := mulf ($number | default 0) (get $units (trimPrefix $number $text) | default 0) | int64 -}}
{{- if lt $bytes (mul (last .) 1048576) -}}
{{- fail (printf "%s is %s: give a size of at least %dMi, with a unit such as Mi, Gi or G" (first .) $text (last .)) -}}
{{- end -}}
{{- $bytes -}}
{{- end }}

{{- define "warmstart.selector" -}}
app.kubernetes.io/name: warmstart
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warmstart.labels" -}}
{{ include "warmstart.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list ROOT SUFFIX), and optionally more labels. */}}
{{- define "warmstart.clusterMetadata" -}}
{{- $root := index . 0 -}}
{{- $more := ternary (last .) dict (eq (len .) 3) -}}
name: {{ include "warmstart.name" $root }}{{ index . 1 }}
labels:
  {{- merge (include "warmstart.labels" $root | fromYaml) ($more | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "warmstart.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "warmstart.clusterMetadata" . }}
{{- end }}

{{/* Shared by every pod spec. The user comes from the image, or from OpenShift. */}}
{{- define "warmstart.podBasics" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - name: tmp
    emptyDir:
      sizeLimit: 64Mi
{{- end }}

{{- define "warmstart.containerBasics" -}}
image: {{ include "warmstart.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
volumeMounts:
  - name: tmp
    mountPath: /tmp
env:
  - name: WARMSTART_NAMESPACE
    value: {{ .Release.Namespace | quote }}
  - name: WARMSTART_NAME
    value: {{ include "warmstart.name" . | quote }}
  - name: WARMSTART_AGENT_IMAGE
    value: {{ include "warmstart.image" . | quote }}
  - name: WARMSTART_AGENT_PULL_POLICY
    value: {{ .Values.image.pullPolicy }}
  - name: WARMSTART_AGENT_RESOURCES
    value: {{ include "warmstart.agentResources" . | quote }}
  {{- $pullSecrets := list }}
  {{- range .Values.agent.pullSecrets }}{{ $pullSecrets = append $pullSecrets .name }}{{ end }}
  {{- $store := ternary (include "warmstart.storeUrl" .) "" (not (include "warmstart.bucket" .)) }}
  {{- $agentEnv := ternary (toJson .Values.agent.extraEnv) "" (not (empty .Values.agent.extraEnv)) }}
  {{- range $name, $value := dict "AGENT_PULL_SECRETS" (join " " $pullSecrets) "SIGNING_SECRET" .Values.signingSecret "TLS_SECRET" .Values.tlsSecret "STORE_URL" $store "AGENT_ENV" $agentEnv }}
  {{- if $value }}
  - name: WARMSTART_{{ $name }}
    value: {{ $value | quote }}
  {{- end }}
  {{- end }}
  {{- /* kopf asks for the user's name, and an arbitrary UID has none. */}}
  - name: USER
    value: warmstart
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* JSON in which every quantity is a string, even `cpu: 1`. */}}
{{- define "warmstart.agentResources" -}}
{{- $resources := dict -}}
{{- with ((.Values.agent.resources).limits).memory }}{{ $_ := include "warmstart.bytes" (list "agent.resources.limits.memory" . 64) }}{{ end -}}
{{- range $kind, $quantities := .Values.agent.resources -}}
  {{- $strings := dict -}}
  {{- range $name, $quantity := $quantities }}{{ $_ := set $strings $name (toJson $quantity | trimAll "\"") }}{{ end -}}
  {{- $_ := set $resources $kind $strings -}}
{{- end -}}
{{- toJson $resources -}}
{{- end }}

{{/* Takes a component's values. */}}
{{- define "warmstart.scheduling" -}}
{{- range $name, $value := pick . "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $name $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* The selector and the pod template of a Deployment. Takes (list ROOT COMPONENT). */}}
{{- define "warmstart.pods" -}}
{{- $root := first . -}}
{{- $component := last . -}}
{{- $values := get $root.Values $component -}}
{{- $own := dict "app.kubernetes.io/component" $component -}}
{{- $selector := merge (include "warmstart.selector" $root | fromYaml) $own -}}
revisionHistoryLimit: 3
selector:
  matchLabels:
    {{- toYaml $selector | nindent 4 }}
template:
  metadata:
    labels:
      {{- merge (include "warmstart.labels" $root | fromYaml) $own ($values.podLabels | default dict) | toYaml | nindent 6 }}
    {{- with $values.podAnnotations }}
    annotations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    serviceAccountName: {{ include "warmstart.name" $root }}-{{ $component }}
    {{- include "warmstart.podBasics" $root | nindent 4 }}
    {{- with include "warmstart.scheduling" $values | trim }}{{ . | nindent 4 }}{{ end }}
    {{- if $values.topologySpreadConstraints }}
    topologySpreadConstraints:
      {{- toYaml $values.topologySpreadConstraints | nindent 6 }}
    {{- else if eq $component "gateway" }}
    topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- toYaml $selector | nindent 12 }}
      {{- end }}
    {{- end }}
    containers:
      - name: {{ $component }}
        command: [python, -m, warmstart_operator, {{ $component }}]
        {{- include "warmstart.containerBasics" $root | nindent 8 }}
        resources:
          {{- toYaml $values.resources | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        ports:
          - {name: metrics, containerPort: 8080}
          {{- if eq $component "gateway" }}
          - {name: https, containerPort: 8443}
        # Keeps answering until every node has taken the pod out of the Service.
        lifecycle:
          preStop:
            exec:
              command: [python, -c, "import time; time.sleep(5)"]
          {{- end }}
        startupProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        readinessProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 20
          timeoutSeconds: 10
          failureThreshold: 6
{{- end }}
