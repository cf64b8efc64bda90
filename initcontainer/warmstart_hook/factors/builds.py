"""Which builds are installed. A version is no identity, so each comes with a digest of its files.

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
from collections.abc import Iterator
from contextlib import suppress

# Installed distributions whose names match count: the engine, its plugins, compilers and kernel libraries.
_DISTRIBUTIONS = re.compile(
    r"(vllm|torch|(pytorch_)?triton|tokenspeed|flashinfer|flash_attn|flash_mla|deep_gemm|deep_ep|pplx|tilelang|quack"
    r"|nvidia_cutlass|nvidia_cuda_(nvcc|nvrtc|runtime)|nvidia_cublas|nvidia_cudnn|apache_tvm_ffi|(amd_)?aiter|xformers"
    r"|helion|fbgemm|mamba_ssm|causal_conv1d|fla_core|bitsandbytes|intel_extension_for_pytorch|zentorch|torchao"
    r"|humming|transformers|sglang|sgl_kernel)(_.*)?"
)
# Packages that people patch in place, with the files whose contents count. The rest counts as it was installed.
_SOURCES = (".py", ".cu", ".cuh", ".jinja")
_PACKAGES = {"vllm": ("",), **dict.fromkeys(("torch", "triton", "flashinfer", "deep_gemm", "aiter"), _SOURCES)}
# These count only in a version other than the one that vLLM requires, since vLLM's own build stands for that one.
_PINNED_BY_VLLM = ("humming_kernels",)
_RESULT_VARIABLE = "WARMSTART_BUILDS"
_PATIENCE_SECONDS = 120


def measure_ahead(folder: str, *, anew: bool = False) -> None:
    """Starts the helper, unless a parent process with the same packages did. It locks the result until done."""
    installed = _installed()
    if _result_for(installed) and not anew:
        return
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, f"{os.urandom(8).hex()}-{_name(installed)}")
    with open(path, "x") as result:
        fcntl.flock(result, fcntl.LOCK_EX)
        helper = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, json.dumps(installed)],
            stdin=subprocess.DEVNULL,
            stdout=result,
            stderr=subprocess.DEVNULL,
        )
    os.environ[_RESULT_VARIABLE] = path

    def reap() -> None:
        try:
            helper.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            helper.kill()

    threading.Thread(target=reap, name="warmstart-builds", daemon=True).start()


def measure() -> dict[str, str]:
    installed = _installed()
    with suppress(OSError, ValueError), open(_result_for(installed)) as result:
        fcntl.flock(result, fcntl.LOCK_SH)
        return dict(json.load(result))
    return _digests(installed)


def _result_for(installed: dict[str, dict[str, str]]) -> str:
    """The helper's result, if it measures these very packages. A child may have another PYTHONPATH or interpreter."""
    path = os.environ.get(_RESULT_VARIABLE, "")
    return path if path.endswith(_name(installed)) else ""


def _name(installed: dict[str, dict[str, str]]) -> str:
    return hashlib.sha256(json.dumps(installed, sort_keys=True).encode()).hexdigest()[:16]


def _installed() -> dict[str, dict[str, str]]:
    """Where this interpreter finds each distribution's metadata, and each package."""
    from importlib.util import find_spec

    metadata: dict[str, str] = {}
    for entry in sys.path:
        with suppress(OSError):
            for name in sorted(os.listdir(entry or ".")):
                if name.endswith(".dist-info"):
                    project = re.sub(r"[._]+", "_", name.partition("-")[0].lower())
                    if _DISTRIBUTIONS.fullmatch(project):
                        metadata.setdefault(project, os.path.abspath(os.path.join(entry, name)))
    packages = {}
    for package in _PACKAGES:
        with suppress(ValueError):
            spec = find_spec(package)
            if spec and spec.origin and spec.submodule_search_locations:
                packages[package] = os.path.dirname(spec.origin)
    return {"metadata": metadata, "packages": packages}


def _digests(installed: dict[str, dict[str, str]]) -> dict[str, str]:
    found = {}
    for project, folder in installed["metadata"].items():
        version = os.path.basename(folder)[: -len(".dist-info")].partition("-")[2]
        if project in _PINNED_BY_VLLM and version == _pinned(installed["metadata"].get("vllm"), project):
            continue
        found[f"build.{project}"] = f"{version} {_digest(_record(folder))}"
    for package, folder in installed["packages"].items():
        found[f"build.{package}.files"] = _digest(_contents(folder, _PACKAGES[package]))
    return found


def _pinned(metadata: str | None, project: str) -> str | None:
    if metadata is None:
        return None
    requirement = rf"^Requires-Dist: {project.replace('_', '[-_]')}(?:\[.*\])?==([\w.+]+)"
    with suppress(OSError), open(os.path.join(metadata, "METADATA"), errors="replace") as file:
        found = re.search(requirement, file.read(), re.MULTILINE)
        return found[1] if found else None
    return None


def _digest(pieces: Iterator[bytes]) -> str:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()[:32]


def _record(folder: str) -> Iterator[bytes]:
    """The installer's list of files and their hashes, less the lines that depend on where and how it ran."""
    with suppress(FileNotFoundError), open(os.path.join(folder, "RECORD"), "rb") as record:
        for line in sorted(record.read().splitlines()):
            if (
                b",sha256=" in line
                and not line.startswith(b"..")
                and b".dist-info/" not in line
                and b".pyc," not in line
            ):
                yield line + b"\n"


def _contents(top: str, suffixes: tuple[str, ...]) -> Iterator[bytes]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(files):
            if name.endswith(suffixes):
                path = os.path.join(folder, name)
                yield os.fsencode(path[len(top) :]) + b"\0"
                with suppress(OSError), open(path, "rb") as file:
                    yield b"%d\0" % os.fstat(file.fileno()).st_size
                    yield from iter(lambda: file.read(1 << 20), b"")


if __name__ == "__main__":
    json.dump(_digests(json.loads(sys.argv[1])), sys.stdout)
