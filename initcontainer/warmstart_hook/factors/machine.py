"""The factors that every torch program has: hardware, builds, compiler settings and the cache's path."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from contextlib import suppress

from warmstart_hook import layout, redaction
from warmstart_hook.adapter import SkipError
from warmstart_hook.cache import environment
from warmstart_hook.factors import amd, builds, nvidia
from warmstart_hook.factors.flattening import NOTHING, flatten, matcher

_COMPILER_VARIABLES = matcher(
    [
        *("TORCHINDUCTOR_*", "TORCHDYNAMO_*", "TORCH_COMPILE_*", "TRITON_*", "ATEN_*", "*_ARCH_LIST", "GPU_ARCHS"),
        *("DG_*", "FLASHINFER_*", "TILELANG_*", "CUTE_DSL_*", "QUACK_*", "FLASH_ATTENTION_*", "AITER_*", "NVCC_*"),
        *("HUMMING_*", "TRTLLM_DG_*", "B12X_*", "FLYDSL_*", "MINFER_*", "EP_JIT_*"),
        *("CC", "CXX", "CFLAGS", "CXXFLAGS", "PYTORCH_ROCM_ARCH", "HSA_OVERRIDE_GFX_VERSION"),
    ]
)
# Addresses differ from pod to pod, and Kubernetes makes such variables for every Service.
PER_POD_VARIABLES = ("*_HOST", "*_HOSTNAME", "*_IP", "*_PORT", "*_PORT_*", "*_URL", "*_ADDR")
_IGNORED_VARIABLES = matcher([*PER_POD_VARIABLES, "HUMMING_TMP_DIR", "*_LOG*LEVEL", "*_VERBOSE", "*_THREADS"])
_VECTOR_FLAGS = ("avx", "amx", "sve", "bf16", "i8mm", "vx")


def measure(root: str, device_type: str) -> dict[str, str]:
    """Raises SkipError for an accelerator that cannot be identified, and for builds that cannot be in time."""
    redaction.remember_environment()
    torch = sys.modules.get("torch")
    version = getattr(torch, "version", None)
    toolkit = {name: getattr(version, name, None) for name in ("cuda", "hip", "git_version")}
    try:
        hardware = {"cpu_architecture": platform.machine(), **_accelerator(device_type, bool(toolkit["hip"]))}
    except LookupError as error:
        raise SkipError("unknown-accelerator", str(error)) from error
    if torch:
        hardware["vector_isa"] = torch.backends.cpu.get_cpu_capability()
    python = f"{sys.implementation.cache_tag}{sys.abiflags} {os.confstr('CS_GNU_LIBC_VERSION')}"
    build = {"python": python, "torch": {name: value for name, value in toolkit.items() if value}, **_compilers()}
    given = {name: os.environ[name] for name in os.environ.keys() - environment.own_variables()}
    settings = {n: v for n, v in given.items() if _COMPILER_VARIABLES.match(n) and not _IGNORED_VARIABLES.match(n)}
    return {
        **flatten("hardware", hardware, NOTHING),
        **flatten("build", build, NOTHING),
        **builds.measure(os.path.join(root, layout.BUILDS), wait_seconds()),
        **flatten("env", settings, NOTHING, NOTHING),
        **flatten("place.cache_path", os.path.join(root, layout.CACHE), NOTHING),
    }


def wait_seconds() -> float:
    """How long a worker may wait for warmstart in all."""
    return float(os.environ.get(layout.WAIT_VARIABLE, layout.DEFAULT_WAIT_SECONDS))


def gpus(factors: dict[str, str]) -> int:
    return int(factors.get("hardware.count", 0))


def _accelerator(device_type: str, is_rocm: bool) -> dict[str, str]:
    if device_type == "cuda":
        return amd.identify() if is_rocm else nvidia.identify()
    if device_type == "cpu":
        return {"accelerator": "CPU", "cpu_features": _vector_features()}
    raise LookupError(f"devices of type {device_type!r} are not supported")


def _vector_features() -> str:
    """These count because Inductor builds CPU kernels with -march=native."""
    with open("/proc/cpuinfo") as file:
        line = next((line for line in file if line.lower().startswith(("flags", "features"))), "")
    return " ".join(sorted(flag for flag in line.partition(":")[2].split() if flag.startswith(_VECTOR_FLAGS)))


def _compilers() -> dict[str, str]:
    """System compilers, identified by real path and size. Running each for its version would take too long."""
    found = {}
    cuda = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc")
    for name, command in (("cxx", os.environ.get("CXX", "g++")), ("nvcc", cuda), ("hipcc", "/opt/rocm/bin/hipcc")):
        path = shutil.which(command)
        with suppress(OSError):
            if path:
                found[name] = f"{os.path.realpath(path)} {os.path.getsize(path)}"
    return found
