"""Identifies AMD GPUs from the topology that ROCm's kernel driver publishes. Reading it starts no HIP runtime."""

from __future__ import annotations

import glob
import os
from contextlib import suppress

_SELECTORS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def identify(system: str = "/") -> dict[str, str]:
    kinds = []
    for node in glob.glob(os.path.join(system, "sys/class/kfd/kfd/topology/nodes/*")):
        with suppress(OSError):  # The driver hides the properties of other containers' GPUs.
            found = _properties(node)
            render = os.path.join(system, f"dev/dri/renderD{found.get('drm_render_minor')}")
            if found.get("simd_count") and os.access(render, os.R_OK | os.W_OK):
                banks = glob.glob(os.path.join(node, "mem_banks/*"))
                memory = sum(_properties(bank).get("size_in_bytes", 0) for bank in banks)
                kinds.append(
                    (found.get("gfx_target_version", 0), found["device_id"], found["simd_count"], memory >> 30)
                )
    if not kinds or not kinds[0][0]:
        raise LookupError("ROCm's driver shows no GPU with a known architecture")
    if len(set(kinds)) > 1:
        raise LookupError("the GPUs are of different models")
    target, device, simds, memory = kinds[0]
    architecture = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"
    selection = next((os.environ[name] for name in _SELECTORS if os.environ.get(name)), None)
    return {
        "accelerator": f"AMD {architecture} ({device:#06x})",
        "compute_capability": f"{architecture}, {simds} SIMDs",
        "memory": f"{memory} GiB",
        "count": str(len(selection.split(",")) if selection else len(kinds)),
        "driver_rocm": _first_line(os.path.join(system, "sys/module/amdgpu/version")),
    }


def _properties(folder: str) -> dict[str, int]:
    with open(os.path.join(folder, "properties")) as file:
        return {name: int(value) for name, value in (line.split() for line in file if line.strip())}


def _first_line(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.readline().strip()
    return "in-tree"
