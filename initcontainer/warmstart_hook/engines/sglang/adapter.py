"""What the hook must know about SGLang before that is imported. Every Python process in the pod imports this."""

from __future__ import annotations

from warmstart_hook.adapter import Engine
from warmstart_hook.engines.sglang import caches, patch_points

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

    from warmstart_hook.cache.family import Family


class Sglang(Engine):
    """SGLang, in all releases that have the patch points."""

    package = patch_points.PACKAGE
    name = "SGLang"
    patch_points = patch_points.POINTS
    families = caches.FAMILIES
    aliases = caches.ALIASES
    # A JIT build in progress, the autotuning that is never read again, and MegaMoE's, which is named by its GPU's UUID.
    private_names = (".staging-*", "rank_tp*.2???????_*.json", "rank_tp*_gpu*.json")
    compiler_packages = ("srt.compilation", "kernels.jit")
    server_command = r"sglang(\.cli\.main)? serve|sglang\.launch_server"
    precompile_command = r"sglang\.compile_deep_gemm"
    child_settings = ("NCCL_ALGO", "SGLANG_*_DTYPE")
    late_variables = ("SGLANG_RUN_ID", "HUMMING_TMP_DIR")
    late_folders = ("PROMETHEUS_MULTIPROC_DIR",)

    def can_be_followed(self) -> bool:
        from warmstart_hook.engines.sglang import installed

        return not installed.lacked()

    def default_folders(self) -> dict[str, str]:
        return caches.default_folders()

    def is_baked(self, family: Family) -> bool:
        return family.torch_compile or family is caches.JIT or family.name == "DeepGEMM"

    def set_cache_variables(self) -> None:
        caches.set_variables()

    def patch(self, root: str, module: ModuleType) -> None:
        from warmstart_hook.engines.sglang import patches

        patches.apply(root, module)


ENGINE = Sglang()
