# Prefill and decode compile different graphs, so each role builds and validates its own cache, also with kv_both.
# The router that pairs them is not shown. The label llm-d.ai/role can replace the role annotation.
# `make demo-cluster` runs this file, with a tiny model on the CPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen-prefill
spec:
  replicas: 2
  selector:
    matchLabels: {app: qwen-prefill}
  template:
    metadata:
      labels: {app: qwen-prefill}
      annotations:
        warmstart.dev/cache: default
        warmstart.dev/role: prefill
    spec:
      containers:
        - name: engine
          image: vllm/vllm-openai:v0.32.0
          command:
            - vllm
            - serve
            - Qwen/Qwen3-8B
            - --max-num-batched-tokens=16384
            - '--kv-transfer-config={"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_load_failure_policy": "fail"}'
          env:
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen-decode
spec:
  replicas: 2
  selector:
    matchLabels: {app: qwen-decode}
  template:
    metadata:
      labels: {app: qwen-decode}
      annotations:
        warmstart.dev/cache: default
        warmstart.dev/role: decode
    spec:
      containers:
        - name: engine
          image: vllm/vllm-openai:v0.32.0
          command:
            - vllm
            - serve
            - Qwen/Qwen3-8B
            - --max-num-batched-tokens=1024
            - '--kv-transfer-config={"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_load_failure_policy": "fail"}'
          env:
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
