# One workload of each shape. `expected` is the container that must be injected, or the reason for skipping the pod.
apiVersion: apps/v1
kind: Deployment
metadata: {name: single}
spec:
  selector: {matchLabels: &labels {app: single}}
  template:
    metadata: {labels: *labels, annotations: {expected: server}}
    spec:
      containers:
        - {name: server, image: "team/inference:3", resources: {limits: {nvidia.com/gpu: 1, cpu: 8, memory: 64Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: router-first}
spec:
  template:
    metadata: {annotations: {expected: gpu}}
    spec:
      hostNetwork: true
      initContainers: [{name: weights, image: "team/fetch:1"}]
      containers:
        - {name: router, image: "team/vllm-router:1"}
        - {name: gpu, image: "team/inference:3", resources: {limits: {amd.com/gpu: 8}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: script}
spec:
  jobTemplate:
    spec:
      template:
        metadata: {annotations: {expected: work}}
        spec:
          restartPolicy: Never
          volumes: null
          containers:
            - {name: logs, image: "team/logs:1", args: [--follow, /var/log/vllm.log]}
            - name: work
              image: team/inference:3
              command: [bash, -c, "ulimit -l unlimited\nexec vllm  serve $(MODEL)"]
              env: null
              volumeMounts: null
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: two-nodes}
spec:
  leaderWorkerTemplate:
    leaderTemplate:
      metadata: {annotations: {expected: leader}}
      spec:
        containers:
          - {name: exporter, image: "team/exporter:1"}
          - {name: leader, image: "team/inference:3", resources: {claims: [{name: gpus}]}}
    workerTemplate:
      metadata: {annotations: {expected: worker}}
      spec:
        containers:
          - name: worker
            image: team/inference:3
            env: [{name: PYTHONPATH, value: /plugins}]
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: ray}
spec:
  workerGroupSpecs:
    - template:
        metadata: {annotations: {expected: ray-worker}}
        spec:
          containers:
            - {name: ray-worker, image: "team/ray:2", resources: {limits: {nvidia.com/mig-3g.40gb: 1}}}
            - {name: fluent, image: "team/logs:1"}
---
# As KServe makes it.
apiVersion: v1
kind: Pod
metadata: {name: predictor, annotations: {expected: kserve-container}}
spec:
  initContainers: [{name: storage-initializer, image: "team/fetch:1"}]
  containers:
    - {name: queue-proxy, image: "team/proxy:1"}
    - {name: kserve-container, image: "team/inference:3", args: [--model=/mnt/models]}
---
# As Dynamo makes it.
apiVersion: v1
kind: Pod
metadata:
  name: prefill-worker
  labels: {nvidia.com/dynamo-sub-component-type: prefill}
  annotations: {expected: main}
spec:
  containers:
    - {name: main, image: "team/runtime:1", command: [python3, -m, dynamo.vllm], envFrom: [{secretRef: {name: hub}}]}
    - {name: frontend, image: "team/vllm-runtime:1"}
---
apiVersion: v1
kind: Pod
metadata: {name: named, annotations: {expected: second, warmstart.dev/container: second}}
spec:
  containers: [{name: vllm, image: "vllm:1"}, {name: second, image: "vllm:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: misnamed, annotations: {expected: no-engine-container, warmstart.dev/container: third}}
spec:
  containers: [{name: vllm, image: "vllm:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: twins, annotations: {expected: no-engine-container}}
spec:
  containers: [{name: prefill, image: "vllm:1"}, {name: decode, image: "vllm:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: tpu, annotations: {expected: unknown-accelerator}}
spec:
  containers: [{name: vllm, image: "vllm:1", resources: {limits: {google.com/tpu: 4}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: clash, annotations: {expected: name-clash}}
spec:
  containers: [{name: vllm, image: "vllm:1", volumeMounts: [{name: data, mountPath: /warmstart/models}]}]
