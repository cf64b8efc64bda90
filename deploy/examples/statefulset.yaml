# One server over two nodes, as a StatefulSet. It spells out its leader as NAME-0.SERVICE, so that a
# pre-warm or a validation Job can give its own copy another.
apiVersion: v1
kind: Service
metadata:
  name: qwen-large
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: qwen-large}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: qwen-large
spec:
  replicas: 2
  serviceName: qwen-large
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: qwen-large}
  template:
    metadata:
      labels: {app: qwen-large}
      annotations:
        warmstart.dev/cache: default
    spec:
      containers:
        - name: engine
          image: vllm/vllm-openai:v0.32.0
          command:
            - sh
            - -c
            - >-
              exec vllm serve Qwen/Qwen3-235B-A22B --tensor-parallel-size=8 --pipeline-parallel-size=2
              --nnodes=2 --node-rank=$RANK --master-addr=qwen-large-0.qwen-large
              $([ $RANK = 0 ] || echo --headless)
          env:
            - name: RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: models, mountPath: /root/.cache/huggingface}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata: {name: models}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 600Gi}
