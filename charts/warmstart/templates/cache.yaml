{{- $spec := deepCopy (.Values.cache | default dict) }}
{{- $store := $spec.store | default dict }}
{{- if not $store.bucket }}
{{- range $field, $value := omit $store "prefix" "builtin" }}
{{- if $value }}
{{- fail (printf "cache.store.%s needs a bucket: add --set cache.store.bucket=NAME, or leave both out to use the built-in store" $field) }}
{{- end }}
{{- end }}
{{- /* The CRD refuses this too, but only after Helm has changed the other objects. */}}
{{- if and .Release.IsUpgrade (.Capabilities.APIVersions.Has "warmstart.dev/v1alpha1") }}
{{- with (lookup "warmstart.dev/v1alpha1" "CompileCache" "" "default").spec }}
{{- if not (or .store.builtin (eq (.store.endpoint | default "") (include "warmstart.storeUrl" $))) }}
{{- fail (printf "this release uses the bucket %s: add --reset-then-reuse-values to keep it, or delete the CompileCache default to leave it" .store.bucket) }}
{{- end }}
{{- if not (hasKey .store "builtin") }}
{{- fail "the cluster has the previous release's CRDs: run `kubectl apply -f deploy/crds.yaml` first" }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ := set $spec "store" (merge (dict "builtin" true) (pick $store "prefix")) }}
{{- else if $store.builtin }}
{{- fail "cache.store.builtin and cache.store.bucket exclude each other: leave one out" }}
{{- else if not (regexMatch "^[a-zA-Z0-9][a-zA-Z0-9._-]{1,253}[a-zA-Z0-9]$" $store.bucket) }}
{{- fail "cache.store.bucket is the bucket's name alone: for s3://NAME/FOLDER, set it to NAME and cache.store.prefix to FOLDER" }}
{{- end }}
{{- if not (regexMatch "^(https?://[^@ ]+)?$" ($store.endpoint | default "")) }}
{{- fail "cache.store.endpoint must begin with https:// or http://, and hold no password: put that in cache.store.credentialsSecret" }}
{{- end }}
{{- if and $store.kmsKeyId (ne ($store.encryption | default "") "aws:kms") }}
{{- fail "cache.store.kmsKeyId needs cache.store.encryption=aws:kms" }}
{{- end }}
{{- /* `--set 'list={a, b}'` keeps the space. */}}
{{- range $field, $items := pick $spec "namespaces" "readNamespaces" "ignoreFactors" "trustedKeys" }}
{{- $trimmed := list }}
{{- range $items }}{{ $trimmed = append $trimmed (trim .) }}{{ end }}
{{- $_ := set $spec $field $trimmed }}
{{- end }}
{{- /* YAML reads an unquoted Off as false. */}}
{{- if kindIs "bool" $spec.mode }}{{ $_ := set $spec "mode" "Off" }}{{ end -}}
apiVersion: warmstart.dev/v1alpha1
kind: CompileCache
metadata:
  name: default
  labels:
    {{- include "warmstart.labels" . | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
