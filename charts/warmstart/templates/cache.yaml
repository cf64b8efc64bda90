{{- $spec := deepCopy (.Values.cache | default dict) }}
{{- $store := $spec.store | default dict }}
{{- $_ := required "cache.store.bucket is required: add --set cache.store.bucket=NAME, with a bucket that exists" $store.bucket }}
{{- if and $store.kmsKeyId (ne ($store.encryption | default "") "aws:kms") }}
{{- fail "cache.store.kmsKeyId needs cache.store.encryption=aws:kms" }}
{{- end }}
{{- /* YAML reads an unquoted Off as false. */}}
{{- if kindIs "bool" $spec.mode }}{{ $_ := set $spec "mode" "Off" }}{{ end -}}
{{- /* Helm keeps the CRD of the first install, whose default for this may be 1. */}}
{{- $_ := set $spec "limits" (merge ($spec.limits | default dict) (dict "maxTrials" 100)) -}}
apiVersion: warmstart.dev/v1alpha1
kind: CompileCache
metadata:
  name: default
  labels:
    {{- include "warmstart.labels" . | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
