apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmstart.metadata" (list . "-controller" (dict "app.kubernetes.io/component" "controller")) | nindent 2 }}
spec:
  # There is no leader election. No pod's start waits for the controller, so a short gap does no harm.
  replicas: 1
  strategy:
    type: Recreate
  {{- include "warmstart.pods" (list . "controller") | nindent 2 }}
