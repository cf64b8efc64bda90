# One server over two nodes. Annotate both templates: each pod of a group has its own entry,
# which the same pod of the next group or of a Job tries. Needs the LeaderWorkerSet controller.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: qwen-large
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      metadata:
        annotations:
          warmstart.dev/cache: default
      spec:
        containers:
          - name: engine
            image: vllm/vllm-openai:v0.32.0
            command:
              - vllm
              - serve
              - Qwen/Qwen3-235B-A22B
              - --tensor-parallel-size=8
              - --pipeline-parallel-size=2
              - --nnodes=$(LWS_GROUP_SIZE)
              - --node-rank=$(LWS_WORKER_INDEX)
              - --master-addr=$(LWS_LEADER_ADDRESS)
            ports:
              - {name: http, containerPort: 8000}
            readinessProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 2
            resources:
              limits: {nvidia.com/gpu: 8}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: shm, emptyDir: {medium: Memory}}
    workerTemplate:
      metadata:
        annotations:
          warmstart.dev/cache: default
      spec:
        containers:
          - name: engine
            image: vllm/vllm-openai:v0.32.0
            command:
              - vllm
              - serve
              - Qwen/Qwen3-235B-A22B
              - --tensor-parallel-size=8
              - --pipeline-parallel-size=2
              - --nnodes=$(LWS_GROUP_SIZE)
              - --node-rank=$(LWS_WORKER_INDEX)
              - --master-addr=$(LWS_LEADER_ADDRESS)
              - --headless
            resources:
              limits: {nvidia.com/gpu: 8}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: shm, emptyDir: {medium: Memory}}
