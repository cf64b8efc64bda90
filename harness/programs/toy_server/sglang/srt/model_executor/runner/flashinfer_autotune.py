from pathlib import Path

from sglang.srt.environ import envs


def flashinfer_autotune_cache_path(rank):
    return Path(envs.SGLANG_CACHE_DIR.get(), f"flashinfer/autotune/rank_tp{rank}_pp0_dp0.json")


def _managed_cache_autotune():
    pass
