"""Every cache that is shared, as one row each. A file that is in none of them never leaves the pod."""

from __future__ import annotations

import fnmatch
import os

from warmstart_hook import adapter, layout
from warmstart_hook.cache.family import Family

FLASHINFER = "flashinfer/.cache/flashinfer"

# Those that any program may use.
COMMON = (
    Family("the launch's plan", (layout.PLAN_FOLDER,), torch_compile=True),
    Family("Inductor", ("inductor",), {"TORCHINDUCTOR_CACHE_DIR": "inductor"}, torch_compile=True),
    Family("Triton", ("triton",), {"TRITON_CACHE_DIR": "triton"}, can_be_lent=True),
    # Stored caches have it in this folder, whichever engine made them.
    Family(
        "DeepGEMM",
        ("vllm/deep_gemm/cache",),
        {"DG_JIT_CACHE_DIR": "vllm/deep_gemm"},
        required_files=("kernel.cu", "kernel.cubin"),
        can_be_lent=True,
    ),
    Family("FlashInfer's own autotuning", (FLASHINFER + "/autotune",), single_rank=True),
    Family("FlashInfer JIT", (FLASHINFER,), {"FLASHINFER_WORKSPACE_BASE": "flashinfer"}, can_be_lent=True),
    Family("FlashInfer's DeepGEMM", ("trtllm_deep_gemm/cache",), {"TRTLLM_DG_CACHE_DIR": "trtllm_deep_gemm"}),
    Family("DeepEP", ("deep_ep/cache",), {"EP_JIT_CACHE_DIR": "deep_ep"}, required_files=("kernel.cu", "kernel.cubin")),
    Family("Humming", ("humming",), {"HUMMING_CACHE_DIR": "humming"}),
    Family("b12x", ("b12x",), {"B12X_COMPILE_CACHE_DIR": "b12x"}),
    Family(
        "MiniMax attention",
        ("minfer",),
        {"MINFER_FMHA_CACHE_DIR": "minfer/fmha_sm100", "MM_SPARSE_ATTN_AOT_CACHE": "minfer/mm_sparse_attn"},
    ),
    Family("torch extensions", ("torch_extensions",), {"TORCH_EXTENSIONS_DIR": "torch_extensions"}),
    Family("TVM-FFI", ("tvm_ffi",), {"TVM_FFI_CACHE_DIR": "tvm_ffi"}),
    Family("TileLang", ("tilelang",), {"TILELANG_CACHE_DIR": "tilelang"}),
    Family(
        "FlashAttention 4",
        ("cute/flash_attention",),
        {"FLASH_ATTENTION_CUTE_DSL_CACHE_DIR": "cute/flash_attention"},
        switches=("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED",),
    ),
    Family("CuTe", ("cute",), {"CUTE_DSL_CACHE_DIR": "cute/dsl", "QUACK_CACHE_DIR": "cute/quack"}),
    Family("CUDA driver", ("cuda",), {"CUDA_CACHE_PATH": "cuda"}),
    Family("AITER", ("aiter",), {"AITER_JIT_DIR": "aiter"}),
    Family("FlyDSL", ("flydsl",), {"FLYDSL_RUNTIME_CACHE_DIR": "flydsl"}),
)
# A path belongs to the first family that has it.
FAMILIES = (*(family for engine in adapter.engines() for family in engine.families), *COMMON)

VARIABLES = {name: folder for family in FAMILIES for name, folder in family.variables.items()}
VARIABLES |= {alias: VARIABLES[name] for engine in adapter.engines() for alias, name in engine.aliases.items()}
SWITCHES = tuple(name for family in FAMILIES for name in family.switches)
FOLDERS = [(folder + "/", family) for family in FAMILIES for folder in family.folders]
# The families that are restored before the key is known, by the name of their own folder in the shared folder.
EARLY = {os.path.basename(family.folders[0]): family for family in FAMILIES if family.early_suffix}

# Files and folders that are never published, whichever family they are in.
PRIVATE_NAMES = (
    "lock",
    "locks",
    "lock_*",
    "*.lock",
    ".ninja_lock",
    "tmp",
    "tmp.*",
    "*.tmp",
    "*.log",
    *(name for engine in adapter.engines() for name in engine.private_names),
)

# Files that hold an autotuner's choice, which another key never borrows.
TUNING_NAMES = ("*autotune*", "*.best_config")

# A file of one of these types is a compiler's output, wherever it lies.
KERNEL_SUFFIXES = (".so", ".cubin", ".hsaco", ".o")
# Triton builds one of these to ask the driver about the GPU, which some engines do as they are imported.
DRIVER_HELPERS = ("cuda_utils.", "hip_utils.")


def family_of(path: str) -> Family | None:
    return next((family for folder, family in FOLDERS if path.startswith(folder)), None)


def is_tuning(path: str) -> bool:
    return any(fnmatch.fnmatch(part, name) for part in path.split("/") for name in TUNING_NAMES)
