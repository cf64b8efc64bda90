import os

from vllm import envs

VALUE = os.environ.get("TOY_SETTING") or getattr(envs, "patched", "")
