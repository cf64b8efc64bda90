"""The variables with which a user keeps vLLM from compiling into a cache."""

import os

from warmstart_hook.adapter import SkipError


def check() -> None:
    if os.environ.get("VLLM_DISABLE_COMPILE_CACHE", "").strip() not in ("", "0"):
        raise SkipError("cache-disabled", "VLLM_DISABLE_COMPILE_CACHE is set")
    if os.environ.get("VLLM_FORCE_AOT_LOAD") == "1":
        raise SkipError("forced-load", "VLLM_FORCE_AOT_LOAD is set")
