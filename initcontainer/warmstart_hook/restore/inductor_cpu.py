"""Works around the cases in which Inductor's CPU backend compiles although its cache was restored."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any


def detect_vector_isa() -> None:
    """Inductor extends its compiler flags as it first detects the CPU's ISA. vLLM loads graphs on several threads,
    which then see different flags and miss the kernels that were built. Detecting it beforehand avoids that."""
    importlib.import_module("torch._inductor.cpu_vec_isa").pick_vec_isa()


def skip_precompiled_header() -> Callable[[], None]:
    """Inductor builds a 150 MB header even to load a kernel that exists. Returns a function that undoes this."""
    codecache: Any = importlib.import_module("torch._inductor.codecache")
    original = codecache._precompile_header
    codecache._precompile_header = lambda *arguments, **options: None
    return lambda: setattr(codecache, "_precompile_header", original)


def mend_isa_checks() -> None:
    """Inductor takes a damaged test library for an ISA that the CPU lacks. It would then compile slower kernels, and
    the damaged cache would pass its trial. This builds such a library again."""
    isa: Any = importlib.import_module("torch._inductor.cpu_vec_isa").VecISA
    if not hasattr(isa, "_probe_load"):
        return
    check, loads = isa.check_build, isa._probe_load

    def load_or_remove(self: Any, path: str) -> bool:
        if not (has_loaded := bool(loads(self, path))):
            os.unlink(path)
        return has_loaded

    isa._probe_load = load_or_remove
    isa.check_build = lambda self, code: check(self, code) or check(self, code)
