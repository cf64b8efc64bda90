"""A stand-in for vLLM. See ../serve.py."""

from vllm import envs

__all__ = ["envs"]
__version__ = "0.0.0+toy"
