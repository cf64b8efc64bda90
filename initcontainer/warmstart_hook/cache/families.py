"""Every cache that is shared, as one row each. What no row names never leaves the pod."""

from __future__ import annotations


class Family:
    """`folders` are shared; `variables` point a library at its place. All paths are within the cache."""

    def __init__(
        self,
        name: str,
        folders: tuple[str, ...],
        variables: dict[str, str] | None = None,
        *,
        switches: tuple[str, ...] = (),
        torch_compile: bool = False,
        ranks_agree: bool = False,
        single_rank: bool = False,
        complete: tuple[str, ...] = (),
    ) -> None:
        self.name = name
        self.folders = folders
        self.variables = variables or {}
        # Variables that must be 1 for the library to keep a cache at all. A user's own value stands.
        self.switches = switches
        self.torch_compile = torch_compile
        # Ranks that find it deadlock with ranks that do not. So it is shared where the engine has them agree first,
        self.ranks_agree = ranks_agree
        # or only where there is one.
        self.single_rank = single_rank
        # A folder that lacks one of these files is half written, and aborts the library.
        self.complete = complete


FLASHINFER = "flashinfer/.cache/flashinfer"
MODELINFOS = "vllm/modelinfos"

FAMILIES = (
    Family(
        "torch.compile",
        ("vllm/torch_compile_cache", "vllm/torch_aot_compile"),
        {"VLLM_CACHE_ROOT": "vllm"},
        torch_compile=True,
    ),
    Family("Inductor", ("inductor",), {"TORCHINDUCTOR_CACHE_DIR": "inductor"}, torch_compile=True),
    Family("Triton", ("triton",), {"TRITON_CACHE_DIR": "triton"}),
    Family(
        "DeepGEMM",
        ("vllm/deep_gemm/cache",),
        {"DG_JIT_CACHE_DIR": "vllm/deep_gemm"},
        complete=("kernel.cu", "kernel.cubin"),
    ),
    Family("FlashInfer autotuning", ("vllm/flashinfer_autotune_cache",), ranks_agree=True),
    Family("FlashInfer's own autotuning", (FLASHINFER + "/autotune",), single_rank=True),
    Family("FlashInfer JIT", (FLASHINFER,), {"FLASHINFER_WORKSPACE_BASE": "flashinfer"}),
    Family("FlashInfer's DeepGEMM", ("trtllm_deep_gemm/cache",), {"TRTLLM_DG_CACHE_DIR": "trtllm_deep_gemm"}),
    Family("DeepEP", ("deep_ep/cache",), {"EP_JIT_CACHE_DIR": "deep_ep"}, complete=("kernel.cu", "kernel.cubin")),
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
    Family("ROCm attention tuning", ("vllm/rocm_segmented_attention",)),
    Family("modelinfos", (MODELINFOS,)),
)

VARIABLES = {name: folder for family in FAMILIES for name, folder in family.variables.items()}
SWITCHES = tuple(name for family in FAMILIES for name in family.switches)
FOLDERS = [(folder + "/", family) for family in FAMILIES for folder in family.folders]

# Files and folders that stay behind wherever they are. `cache_key_factors.json` can hold the API key.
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
    "cache_key_factors.json",
)

# A file of one of these types is a compiler's output, wherever it lies.
KERNEL_SUFFIXES = (".so", ".cubin", ".hsaco", ".o")


def family_of(path: str) -> Family | None:
    return next((family for folder, family in FOLDERS if path.startswith(folder)), None)
