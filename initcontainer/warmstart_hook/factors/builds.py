"""Measures the installed builds. Two builds can have one version, so each also gets a digest of its files.

Reading the files takes about a second, so a helper process does it while the engine imports.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

from warmstart_hook import adapter
from warmstart_hook.adapter import SkipError
from warmstart_hook.factors import build_digests
from warmstart_hook.factors.build_digests import Installed

_ENGINES = [engine.package for engine in adapter.engines()]
# The distributions that count: engines, their plugins, compilers and kernel libraries.
_DISTRIBUTIONS = re.compile(
    f"({'|'.join(_ENGINES)}"
    r"|torch|(pytorch_)?triton|tokenspeed|flashinfer|flash_attn|flash_mla|deep_gemm|deep_ep|pplx|tilelang|quack"
    r"|nvidia_cutlass|nvidia_cuda_(nvcc|nvrtc|runtime)|nvidia_cublas|nvidia_cudnn|apache_tvm_ffi|(amd_)?aiter|xformers"
    r"|helion|fbgemm|mamba_ssm|causal_conv1d|fla_core|bitsandbytes|intel_extension_for_pytorch|zentorch|torchao"
    r"|humming|transformers|sglang|sgl_kernel)(_.*)?"
)
# Packages that people patch in place, with the files whose contents count. Others count by their RECORD alone.
_SOURCES = (".py", ".cu", ".cuh", ".jinja")
_PACKAGES = {
    **dict.fromkeys(_ENGINES, ("",)),
    **dict.fromkeys(("torch", "triton", "flashinfer", "deep_gemm", "aiter"), _SOURCES),
}
_PINNED_BY = {name: engine.package for engine in adapter.engines() for name in engine.pinned_distributions}
_RESULT_VARIABLE = "WARMSTART_BUILDS"


def measure_in_background(folder: str, *, again: bool = False) -> None:
    """Starts the helper, unless a parent process did for the same packages. The result is locked until it is done."""
    installed = _installed()
    if _result_for(installed) and not again:
        return
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, f"{os.urandom(8).hex()}-{_name(installed)}")
    with open(path, "x") as result:
        fcntl.flock(result, fcntl.LOCK_EX)
        helper = subprocess.Popen(
            [sys.executable, "-I", "-S", build_digests.__file__, json.dumps(installed)],
            stdin=subprocess.DEVNULL,
            stdout=result,
            stderr=subprocess.DEVNULL,
        )
    os.environ[_RESULT_VARIABLE] = path

    threading.Thread(target=helper.wait, name="warmstart-builds", daemon=True).start()


def measure(folder: str, seconds: float) -> dict[str, str]:
    """Raises SkipError if the helper is not done in that time."""
    deadline, installed = time.monotonic() + seconds, _installed()
    with suppress(OSError, ValueError):
        if not os.path.exists(_result_for(installed)):
            measure_in_background(folder, again=True)
        with open(_result_for(installed)) as result:
            while not _is_done(result):
                if time.monotonic() > deadline:
                    raise SkipError("slow-disk", f"it took over {seconds:g} s")
                time.sleep(0.005)
            return dict(json.load(result))
    return build_digests.digests(installed)  # The helper cannot run here.


def _is_done(result: IO[str]) -> bool:
    try:
        fcntl.flock(result, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def quick_id() -> str:
    """From the distributions' names alone, which is enough for files that are each checked against their source."""
    return hashlib.sha256(repr((sys.version, sorted(_distributions().values()))).encode()).hexdigest()


def _result_for(installed: Installed) -> str:
    """The helper's result file, if it is for the same packages. A child may have another PYTHONPATH or interpreter."""
    path = os.environ.get(_RESULT_VARIABLE, "")
    return path if path.endswith(_name(installed)) else ""


def _name(installed: Installed) -> str:
    return hashlib.sha256(json.dumps(installed, sort_keys=True).encode()).hexdigest()[:16]


def _distributions() -> dict[str, str]:
    metadata: dict[str, str] = {}
    for entry in sys.path:
        with suppress(OSError):
            for name in sorted(os.listdir(entry or ".")):
                if name.endswith(".dist-info"):
                    project = re.sub(r"[._]+", "_", name.partition("-")[0].lower())
                    if _DISTRIBUTIONS.fullmatch(project):
                        metadata.setdefault(project, os.path.abspath(os.path.join(entry, name)))
    return metadata


def _installed() -> Installed:
    from importlib.util import find_spec

    packages = {}
    for package, suffixes in _PACKAGES.items():
        with suppress(ValueError):
            spec = find_spec(package)
            if spec and spec.origin and spec.submodule_search_locations:
                packages[package] = (os.path.dirname(spec.origin), suffixes)
    return Installed(metadata=_distributions(), packages=packages, pinned_by=_PINNED_BY)
