"""What the installed SGLang's source has."""

from __future__ import annotations

import functools
import sys

from warmstart_hook.engines.sglang import patch_points
from warmstart_hook.patching import sources

# In a release with either function, ranks load FlashInfer's autotuning only if all of them have it.
_AUTOTUNING_VOTES = ("_drop_diverged_autotune_cache", "_managed_cache_autotune")


def folder() -> str:
    return str(sys.modules[patch_points.PACKAGE].__path__[0])


@functools.cache
def lacked() -> list[str]:
    return sources.missing(folder(), patch_points.REQUIRED)


def ranks_agree(package: str) -> bool:
    return bool(sources.defined(package, patch_points.POINTS[patch_points.AUTOTUNING], _AUTOTUNING_VOTES))
