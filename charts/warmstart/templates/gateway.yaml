apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmstart.metadata" (list . "-gateway" (dict "app.kubernetes.io/component" "gateway")) | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  # A pod that turns Ready joins the Service's endpoints only a moment later.
  minReadySeconds: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- include "warmstart.pods" (list . "gateway") | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "warmstart.metadata" (list . "" (dict "app.kubernetes.io/component" "gateway")) | nindent 2 }}
spec:
  selector:
    {{- include "warmstart.selector" . | nindent 4 }}
    app.kubernetes.io/component: gateway
  ports:
    - {name: https, port: 443, targetPort: https}
{{- if gt (int .Values.gateway.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "warmstart.metadata" (list . "-gateway") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "warmstart.selector" . | nindent 6 }}
      app.kubernetes.io/component: gateway
{{- end }}
