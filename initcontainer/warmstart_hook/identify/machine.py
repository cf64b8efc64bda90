"""The factors that every torch program has: hardware, toolchain, compiler settings and the cache's path."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from collections.abc import Callable, Collection
from contextlib import suppress

from warmstart_hook import layout
from warmstart_hook.adapter import SkipError
from warmstart_hook.cache import environment
from warmstart_hook.identify import amd, flattening, nvidia
from warmstart_hook.identify.flattening import matcher

_COMPILER_VARIABLES = matcher(
    [
        *("TORCHINDUCTOR_*", "TORCHDYNAMO_*", "TORCH_COMPILE_*", "TRITON_*", "ATEN_*", "*_ARCH_LIST", "GPU_ARCHS"),
        *("DG_*", "FLASHINFER_*", "TILELANG_*", "CUTE_DSL_*", "QUACK_*", "FLASH_ATTENTION_*", "AITER_*", "NVCC_*"),
        *("HUMMING_*", "TRTLLM_*", "B12X_*", "FLYDSL_*", "MINFER_*", "EP_JIT_*", "FLA_*", "FA_*", "TLX_*"),
        *("CC", "CXX", "CFLAGS", "CXXFLAGS", "PYTORCH_ROCM_ARCH", "HSA_OVERRIDE_GFX_VERSION"),
    ]
)
# Addresses differ from pod to pod, and Kubernetes makes such variables for every Service.
PER_POD_VARIABLES = ("*_HOST", "*_HOSTNAME", "*_IP", "*_PORT", "*_PORT_*", "*_URL", "*_ADDR")
_ADDRESSES = matcher(PER_POD_VARIABLES)
_IGNORED_VARIABLES = matcher(["HUMMING_TMP_DIR", "*_LOG*LEVEL", "*_VERBOSE", "*_THREADS"])
# A plugin may read these too, but they say where it runs and not what it does.
_PLACE_VARIABLES = matcher(
    ["HOSTNAME", "HOME", "PWD", "TMPDIR", "*PATH", "POD_*", "NODE_*", "*RANK", "*_VISIBLE_DEVICES"]
)
_VECTOR_FLAGS = ("avx", "amx", "sve", "bf16", "i8mm", "vx")


def measure(root: str, device_type: str) -> dict[str, str]:
    """Returns this machine's factors. Raises SkipError for an accelerator that cannot be identified."""
    torch = sys.modules.get("torch")
    version = getattr(torch, "version", None)
    toolkit = {name: getattr(version, name, None) for name in ("cuda", "hip", "git_version")}
    try:
        hardware = {"cpu_architecture": platform.machine(), **_accelerator(device_type, bool(toolkit["hip"]))}
    except LookupError as error:
        raise SkipError("unknown-accelerator", str(error)) from error
    if torch:
        hardware["vector_isa"] = torch.backends.cpu.get_cpu_capability()
    build = {
        "warmstart": layout.KEY_FORMAT,
        "python": f"{sys.implementation.cache_tag}{sys.abiflags} {os.confstr('CS_GNU_LIBC_VERSION')}",
        **{f"torch.{name}": value for name, value in toolkit.items() if value},
        **compilers(),
    }
    measured = {
        **{f"hardware.{name}": value for name, value in hardware.items()},
        **{f"build.{name}": value for name, value in build.items()},
        "place.cache_path": os.path.join(root, layout.CACHE),
    }
    return {
        **{name: _fitted(str(value)) for name, value in measured.items()},
        **variables(_COMPILER_VARIABLES.match),
    }


def variables(counts: Callable[[str], object]) -> dict[str, str]:
    """The factors for the variables that count, less warmstart's own, addresses and the settings of logs."""
    given = filter(counts, os.environ.keys() - environment.own_variables())
    return flattening.variables({name: os.environ[name] for name in given if not _is_ignored(name)})


def more_variables(named_by_plugins: Collection[str], engine: str = "") -> dict[str, str]:
    """The factors for the variables that plugins may read, and for those that the user has listed.

    A variable that is named after the engine is left to its adapter.
    """
    listed = matcher(os.environ.get(layout.KEY_VARIABLES_VARIABLE, "").replace(",", " ").split())

    def counts(name: str) -> bool:
        is_left_out = _is_ignored(name) or _PLACE_VARIABLES.match(name) or name.startswith(f"{engine.upper()}_")
        return bool(listed.match(name)) or (name in named_by_plugins and not is_left_out)

    given = os.environ.keys() - environment.own_variables()
    return flattening.variables({name: os.environ[name] for name in given if counts(name)})


def is_switch(value: str) -> bool:
    """Whether the value is a yes or a no, and so no address, whatever the name of its variable suggests."""
    return value.lower() in ("0", "1", "true", "false", "on", "off", "yes", "no")


def wait_seconds() -> float:
    """How long a worker may wait for warmstart in all."""
    return float(os.environ.get(layout.WAIT_VARIABLE, layout.DEFAULT_WAIT_SECONDS))


def gpus(factors: dict[str, str]) -> int:
    return int(factors.get("hardware.count", 0))


def _is_ignored(name: str) -> bool:
    return bool(_IGNORED_VARIABLES.match(name) or (_ADDRESSES.match(name) and not is_switch(os.environ[name])))


def _fitted(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= 280 else text[:200] + flattening.digest(text)


def _accelerator(device_type: str, is_rocm: bool) -> dict[str, str]:
    if device_type == "cuda":
        return amd.identify() if is_rocm else nvidia.identify()
    if device_type == "cpu":
        return {"accelerator": "CPU", "cpu_features": _vector_features()}
    raise LookupError(f"devices of type {device_type!r} are not supported")


def _vector_features() -> str:
    """Lists the CPU's vector instructions, which count because Inductor builds with -march=native."""
    with open("/proc/cpuinfo") as file:
        line = next((line for line in file if line.lower().startswith(("flags", "features"))), "")
    return " ".join(sorted(flag for flag in line.partition(":")[2].split() if flag.startswith(_VECTOR_FLAGS)))


def compilers() -> dict[str, str]:
    """System compilers, identified by real path and size. Running each for its version would take too long."""
    found = {}
    cuda = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc")
    for name, command in (("cxx", os.environ.get("CXX", "g++")), ("nvcc", cuda), ("hipcc", "/opt/rocm/bin/hipcc")):
        path = shutil.which(command)
        with suppress(OSError):
            if path:
                found[name] = f"{os.path.realpath(path)} {os.path.getsize(path)}"
    return found
