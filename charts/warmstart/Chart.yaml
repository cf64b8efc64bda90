apiVersion: v2
name: warmstart
description: Shares the proven compile caches of vLLM and SGLang between pods, through S3
type: application
version: 0.2.0
appVersion: 0.2.0
# The agent is a native sidecar.
kubeVersion: ">=1.29.0-0"
keywords: [vllm, sglang, torch-compile, cache, cold-start]
