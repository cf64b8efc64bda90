# The image that the operator runs.
warmstartImage: warmstart:0.2.0
image: vllm/vllm-openai:v0.32.0
command: [vllm, serve, Qwen/Qwen3-0.6B, --max-model-len=8192]
replicas: 2
resources:
  limits: {nvidia.com/gpu: 1}
