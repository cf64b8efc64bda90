import os
from types import SimpleNamespace


def _field(name, default):
    return SimpleNamespace(get=lambda: os.environ.get(name) or default())


envs = SimpleNamespace(
    SGLANG_CACHE_DIR=_field("SGLANG_CACHE_DIR", lambda: os.path.expanduser("~/.cache/sglang")),
    SGLANG_DG_CACHE_DIR=_field("SGLANG_DG_CACHE_DIR", lambda: envs.SGLANG_CACHE_DIR.get() + "/deep_gemm"),
    SGLANG_CUTE_AOT_CACHE_DIR=_field("SGLANG_CUTE_AOT_CACHE_DIR", lambda: envs.SGLANG_CACHE_DIR.get() + "/cute_aot"),
    SGLANG_JIT_CACHE_DIR=_field("SGLANG_JIT_CACHE_DIR", lambda: os.path.expanduser("~/.cache/sglang/jit")),
    SGLANG_RUST_SERVER=_field("SGLANG_RUST_SERVER", bool),
)


def redirect_third_party_caches():
    os.environ.setdefault("TRITON_CACHE_DIR", envs.SGLANG_CACHE_DIR.get() + "/triton")
