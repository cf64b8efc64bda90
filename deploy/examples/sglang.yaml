# SGLang needs the same annotation as vLLM, and nothing else.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen-sglang
spec:
  replicas: 1
  selector:
    matchLabels: {app: qwen-sglang}
  template:
    metadata:
      labels: {app: qwen-sglang}
      annotations:
        warmstart.dev/cache: default
    spec:
      containers:
        - name: engine
          image: lmsysorg/sglang:v1.0.1
          command: [sglang, serve, --model-path=Qwen/Qwen3-0.6B, --host=0.0.0.0]
          ports:
            - {name: http, containerPort: 30000}
          readinessProbe:
            # It generates a token for this, which takes a second.
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
