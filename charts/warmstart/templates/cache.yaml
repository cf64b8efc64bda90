{{- $spec := deepCopy (.Values.cache | default dict) }}
{{- $store := $spec.store | default dict }}
{{- if not $store.bucket }}
{{- $name := printf "%s-store" (include "warmstart.name" .) }}
{{- range $field, $value := omit $store "prefix" }}
{{- if $value }}
{{- fail (printf "cache.store.%s needs a bucket: add --set cache.store.bucket=NAME, or leave both out to have the chart run an S3 server" $field) }}
{{- end }}
{{- end }}
{{- $own := dict "bucket" "warmstart" "endpoint" (printf "http://%s.%s.svc:8333" $name .Release.Namespace) "region" "us-east-1" "pathStyle" true "credentialsSecret" $name }}
{{- /* An upgrade that forgot its values must not quietly leave a bucket's caches behind. */}}
{{- if and .Release.IsUpgrade (.Capabilities.APIVersions.Has "warmstart.dev/v1alpha1") }}
{{- with (lookup "warmstart.dev/v1alpha1" "CompileCache" "" "default").spec }}
{{- if ne (.store.endpoint | default "") $own.endpoint }}
{{- fail (printf "this release uses the bucket %s: add --reset-then-reuse-values to keep it, or delete the CompileCache default to leave it" .store.bucket) }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ := set $spec "store" (merge $own $store) }}
{{- /* The rest is for uploads under way, and for deleted data that SeaweedFS has yet to compact. */}}
{{- $bytes := include "warmstart.storeBytes" . | int64 }}
{{- $fit := dict "maxBytes" (div $bytes 2) "fullBytes" (div (mul $bytes 7) 10) "graceSeconds" 300 }}
{{- $_ := set $spec "retention" (merge ($spec.retention | default dict) $fit) }}
{{- if gt (int64 $spec.retention.maxBytes) (int64 $spec.retention.fullBytes) }}
{{- fail "cache.retention.maxBytes is more than the volume can hold: lower it, or raise store.size" }}
{{- end }}
{{- end }}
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
