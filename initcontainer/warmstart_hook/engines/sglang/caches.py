"""SGLang's own caches, and where it keeps those and the libraries' if it is left to itself."""

from __future__ import annotations

import os
import sys

from warmstart_hook.cache.family import Family

# SGLANG_CACHE_DIR is left alone, since it can hold weights and a node's own files. The two caches that have no variable
# of their own get this one in its place.
ROOT_VARIABLE = "WARMSTART_SGLANG_CACHE_DIR"
ALIASES = {"SGLANG_DG_CACHE_DIR": "DG_JIT_CACHE_DIR"}
JIT = Family("SGLang's JIT", ("sglang/jit",), {"SGLANG_JIT_CACHE_DIR": "sglang/jit"}, can_be_lent=True)
FAMILIES = (
    Family("torch.compile", ("sglang/torch_compile_cache",), {ROOT_VARIABLE: "sglang"}, torch_compile=True),
    Family("FlashInfer autotuning", ("sglang/flashinfer/autotune",), ranks_agree=True),
    Family("SGLang's CuTe objects", ("sglang/cute_aot",), {"SGLANG_CUTE_AOT_CACHE_DIR": "sglang/cute_aot"}),
    JIT,
)

_HOME = "~/.cache/sglang"


def default_folders() -> dict[str, str]:
    root = os.path.expanduser(os.environ.get("SGLANG_CACHE_DIR") or _HOME)
    return {
        ROOT_VARIABLE: root,
        "FLASHINFER_WORKSPACE_BASE": root,
        "TORCHINDUCTOR_CACHE_DIR": f"{root}/inductor",
        "SGLANG_DG_CACHE_DIR": f"{root}/deep_gemm",
        "SGLANG_JIT_CACHE_DIR": f"{_HOME}/jit",
    }


def set_variables() -> None:
    """Repeats what two of its modules do as they are imported. DeepGEMM's wrapper would crash without its variable."""
    environ = sys.modules.get("sglang.srt.environ")
    if environ and hasattr(environ, "redirect_third_party_caches"):
        environ.redirect_third_party_caches()
        if "sglang.srt.layers.deep_gemm_wrapper.compile_utils" in sys.modules:
            os.environ.update({name: getattr(environ.envs, alias).get() for alias, name in ALIASES.items()})
