apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations:
        warmstart.dev/cache: default
    spec:
      containers:
        - name: engine
          image: {{ .Values.image | quote }}
          command: {{ toJson .Values.command }}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
