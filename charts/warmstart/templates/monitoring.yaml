{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  {{- include "warmstart.clusterMetadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  warmstart.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "warmstart.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
  {{- range (first $alerts.groups).rules }}
  {{- $section := splitList "#" .annotations.runbook_url | last }}
  {{- $_ := set .annotations "runbook_url" (printf "%s#%s" ($.Values.prometheusRule.runbookUrl | default "docs/monitoring.md") $section) }}
  {{- end }}
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
