apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen
spec:
  replicas: 2
  selector:
    matchLabels: {app: qwen}
  template:
    metadata:
      labels: {app: qwen}
      annotations:
        warmstart.dev/cache: default
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: engine
          image: vllm/vllm-openai:v0.32.0
          command: [vllm, serve, Qwen/Qwen3-0.6B, --max-model-len=8192]
          ports:
            - {name: http, containerPort: 8000}
          env: # The image has no home and no name for this user.
            - {name: HOME, value: /tmp}
            - {name: USER, value: vllm}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
