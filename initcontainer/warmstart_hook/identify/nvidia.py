"""Identifies NVIDIA GPUs through NVML, which creates no CUDA context."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

_MIG_ENABLED = 1


class Device(NamedTuple):
    """One GPU, as NVML describes it."""

    uuid: str
    name: str
    capability: str
    memory: str
    partitions: tuple[Device, ...] = ()


class _Library:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError as error:
            raise LookupError(
                "libnvidia-ml.so.1 is missing; NVIDIA_DRIVER_CAPABILITIES must include utility"
            ) from error
        self.call("nvmlInit_v2")

    def works(self, function: str, *arguments: Any) -> bool:
        return hasattr(self._library, function) and getattr(self._library, function)(*arguments) == 0

    def call(self, function: str, *arguments: Any) -> None:
        if not self.works(function, *arguments):
            raise LookupError(f"the NVIDIA driver refused {function}")

    def number(self, function: str, *arguments: Any) -> int:
        value = ctypes.c_int()
        self.call(function, *arguments, ctypes.byref(value))
        return value.value

    def text(self, function: str, handle: Any) -> str:
        buffer = ctypes.create_string_buffer(256)
        self.call(function, handle, buffer, len(buffer))
        return buffer.value.decode()

    def devices(self) -> Iterator[Device]:
        for index in range(self.number("nvmlDeviceGetCount_v2")):
            handle, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
            self.call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(handle))
            self.call("nvmlDeviceGetCudaComputeCapability", handle, ctypes.byref(major), ctypes.byref(minor))
            capability = f"{major.value}.{minor.value}"
            partitions = tuple(self._describe(part, capability) for part in self._partitions(handle))
            yield self._describe(handle, capability)._replace(partitions=partitions)

    def _partitions(self, handle: Any) -> Iterator[Any]:
        mode, pending = ctypes.c_uint(), ctypes.c_uint()
        known = self.works("nvmlDeviceGetMigMode", handle, ctypes.byref(mode), ctypes.byref(pending))
        if known and mode.value == _MIG_ENABLED:
            for index in range(self.number("nvmlDeviceGetMaxMigDeviceCount", handle)):
                part = ctypes.c_void_p()
                if self.works("nvmlDeviceGetMigDeviceHandleByIndex", handle, index, ctypes.byref(part)):
                    yield part

    def _describe(self, handle: Any, capability: str) -> Device:
        memory = (ctypes.c_ulonglong * 3)()
        # A GPU that shares the host's memory reports none, and so does the parent of a MIG device.
        known = self.works("nvmlDeviceGetMemoryInfo", handle, memory)
        size = f"{round(memory[0] / 2**30)} GiB" if known else "shared"
        return Device(self.text("nvmlDeviceGetUUID", handle), self.text("nvmlDeviceGetName", handle), capability, size)


def identify() -> dict[str, str]:
    library = _Library()
    try:
        devices = _visible(list(library.devices()), os.environ.get("CUDA_VISIBLE_DEVICES"))
        cuda = library.number("nvmlSystemGetCudaDriverVersion_v2")
    finally:
        library.works("nvmlShutdown")
    if not devices:
        raise LookupError("no NVIDIA GPU is visible")
    if len({_kind(device) for device in devices}) > 1:
        raise LookupError("the visible GPUs are of different models")
    return {
        "accelerator": devices[0].name,
        "compute_capability": devices[0].capability,
        "memory": devices[0].memory,
        "count": str(len(devices)),
        "driver_cuda": f"{cuda // 1000}.{cuda % 1000 // 10}",
    }


def _kind(device: Device) -> tuple[str, str, str]:
    return device.name, device.capability, device.memory


def _visible(physical: list[Device], selection: str | None) -> list[Device]:
    usable = [part for device in physical for part in device.partitions or (device,)]
    if selection is None:
        return usable
    chosen = []
    for item in (item.strip() for item in selection.split(",")):
        if item.isdigit():
            if len({_kind(device) for device in usable}) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
                raise LookupError("GPUs of different models are chosen by index; set CUDA_DEVICE_ORDER=PCI_BUS_ID")
            matches = usable[int(item) : int(item) + 1]
        else:
            matches = [device for device in usable if item and device.uuid.startswith(item)]
        if len(matches) != 1:
            break  # CUDA too ignores the rest of the list from the first bad item.
        chosen += matches
    return chosen
