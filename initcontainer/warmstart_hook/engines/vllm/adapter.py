"""What the hook must know about vLLM before that is imported. Every Python process in the pod imports this."""

from __future__ import annotations

import os

from warmstart_hook.adapter import Engine
from warmstart_hook.cache.family import Family
from warmstart_hook.engines.vllm import patch_points, switches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


class Vllm(Engine):
    """vLLM, in all releases that have the patch points."""

    package = patch_points.PACKAGE
    name = "vLLM"
    patch_points = patch_points.POINTS
    families = (
        Family(
            "torch.compile",
            ("vllm/torch_compile_cache", "vllm/torch_aot_compile"),
            {"VLLM_CACHE_ROOT": "vllm"},
            torch_compile=True,
        ),
        Family("FlashInfer autotuning", ("vllm/flashinfer_autotune_cache",), ranks_agree=True),
        Family("ROCm attention tuning", ("vllm/rocm_segmented_attention",)),
        Family("modelinfos", ("vllm/modelinfos",), early_suffix=".json"),
    )
    private_names = ("cache_key_factors.json",)  # It can hold the API key.
    compiler_packages = ("compilation",)
    server_command = r"vllm(\.entrypoints\.cli\.main)?( serve|$)|vllm\.entrypoints\.[\w.]*_server"
    child_settings = ("VLLM_WORKER_MULTIPROC_METHOD", "VLLM_SSM_CONV_STATE_LAYOUT")
    late_variables = ("*_SHM_BUFFER_NAME",)
    late_folders = ("PROMETHEUS_MULTIPROC_DIR",)

    def check_launch(self) -> None:
        switches.check()

    def default_folders(self) -> dict[str, str]:
        return {"VLLM_CACHE_ROOT": os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "vllm")}

    def patch(self, root: str, module: ModuleType) -> None:
        from warmstart_hook.engines.vllm.patches import PATCHES
        from warmstart_hook.patching import patches

        patches.apply(root, module, PATCHES)


ENGINE = Vllm()
