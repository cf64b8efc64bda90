"""GPU identity, against fakes: a libnvidia-ml built here with gcc, and a copy of the shape of ROCm's sysfs tree."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.tools import program
from warmstart_hook.identify import amd, machine, nvidia

# FAKE_GPUS has one letter for each GPU: h is an H100, a is an A100, m an A100 with two MIG devices, g a GB10.
FAKE_NVML = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef unsigned long long u64;
static const char *gpus(void) { return getenv("FAKE_GPUS"); }
/* A handle has bits beyond 32, so one that is passed as an int is lost. Its second byte is the MIG device. */
static const u64 HIGH = 1ULL << 40;
static char kind(u64 h) { return h & HIGH ? gpus()[h & 0xff] : 0; }
static int part(u64 h) { return h >> 8 & 0xff; }
int nvmlInit_v2(void) { return gpus() ? 0 : 9; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 12080; return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = strlen(gpus()); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, u64 *h) { *h = HIGH | index; return 0; }
int nvmlDeviceGetCudaComputeCapability(u64 h, int *major, int *minor) {
  *major = kind(h) == 'h' ? 9 : kind(h) == 'g' ? 12 : 8; *minor = kind(h) == 'g';
  return kind(h) && !part(h) ? 0 : 2;
}
int nvmlDeviceGetName(u64 h, char *name, unsigned size) {
  const char *model = kind(h) == 'h' ? "H100" : kind(h) == 'g' ? "GB10" : "A100";
  snprintf(name, size, "NVIDIA %s%s", model, part(h) ? " MIG 3g.40gb" : ""); return 0;
}
int nvmlDeviceGetUUID(u64 h, char *uuid, unsigned size) {
  snprintf(uuid, size, "%s-%d%d-cafe", part(h) ? "MIG" : "GPU", (int)(h & 0xff), part(h)); return 0;
}
int nvmlDeviceGetMemoryInfo(u64 h, u64 *memory) {
  memory[0] = (part(h) ? 40ULL : 80ULL) << 30; memory[1] = memory[2] = rand();
  return kind(h) == 'g' ? 3 : 0;
}
int nvmlDeviceGetMigMode(u64 h, unsigned *now, unsigned *pending) {
  *now = *pending = 1;
  return kind(h) == 'm' ? 0 : 3;
}
int nvmlDeviceGetMaxMigDeviceCount(u64 h, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(u64 h, unsigned index, u64 *mig) {
  *mig = h | (index + 1) << 8; return index < 2 ? 0 : 6;
}
"""


@pytest.fixture(scope="module")
def fake_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvml") / "fake.so"
    subprocess.run([program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", path], input=FAKE_NVML.encode(), check=True)
    return str(path)


@pytest.fixture
def plug_in(fake_library, monkeypatch):
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load({"libnvidia-ml.so.1": fake_library}[name]))

    def set_up(gpus, visible=None, order=None):
        for name, value in (("FAKE_GPUS", gpus), ("CUDA_VISIBLE_DEVICES", visible), ("CUDA_DEVICE_ORDER", order)):
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)

    return set_up


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (("hhhh",), ("NVIDIA H100", "9.0", "80 GiB", "4")),
        (("hhhh", "3,1"), ("NVIDIA H100", "9.0", "80 GiB", "2")),
        (("hhhh", "0,9,1"), ("NVIDIA H100", "9.0", "80 GiB", "1")),
        (("ha", "GPU-10"), ("NVIDIA A100", "8.0", "80 GiB", "1")),
        (("ha", "1", "PCI_BUS_ID"), ("NVIDIA A100", "8.0", "80 GiB", "1")),
        (("hm", "MIG-12-cafe"), ("NVIDIA A100 MIG 3g.40gb", "8.0", "40 GiB", "1")),
        (("g",), ("NVIDIA GB10", "12.1", "shared", "1")),
    ],
)
def test_nvidia_identity_is_that_of_the_visible_devices(plug_in, setting, expected):
    plug_in(*setting)
    names = ("accelerator", "compute_capability", "memory", "count")
    assert nvidia.identify() == {**dict(zip(names, expected, strict=True)), "driver_cuda": "12.8"}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ((None,), "refused nvmlInit"),
        (("",), "no NVIDIA GPU is visible"),
        (("hh", ""), "no NVIDIA GPU is visible"),
        (("ha",), "different models"),
        (("ha", "1"), "set CUDA_DEVICE_ORDER=PCI_BUS_ID"),
    ],
)
def test_nvidia_identity_is_never_guessed(plug_in, setting, cause):
    plug_in(*setting)
    with pytest.raises(LookupError, match=cause):
        nvidia.identify()


def test_the_gpu_is_part_of_the_key_and_its_index_is_not(plug_in):
    def factors(*setting):
        plug_in(*setting)
        return machine.measure("/shared", "cuda")

    assert factors("hh", "0") == factors("hh", "1")
    assert factors("hh", "0")["hardware.accelerator"] != factors("aa", "0")["hardware.accelerator"]


def test_a_rocm_build_of_torch_is_identified_through_rocm(monkeypatch):
    backends = SimpleNamespace(cpu=SimpleNamespace(get_cpu_capability=lambda: "AVX2"))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(version=SimpleNamespace(hip="6.4"), backends=backends))
    monkeypatch.setattr(amd, "identify", lambda: {"accelerator": "AMD"})
    factors = machine.measure("/shared", "cuda")
    assert (factors["hardware.accelerator"], factors["build.torch.hip"]) == ("AMD", "6.4")


@pytest.fixture
def rocm(tmp_path, monkeypatch):
    for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "dev/dri").mkdir(parents=True)

    def add(number, target, *, simds=1216, ours=True):
        node = tmp_path / f"sys/class/kfd/kfd/topology/nodes/{number}"
        (node / "mem_banks/0").mkdir(parents=True)
        (node / "mem_banks/0/properties").write_text(f"heap_type 1\nsize_in_bytes {192 << 30}\n")
        (node / "properties").write_text(
            f"simd_count {simds}\ngfx_target_version {target}\ndevice_id 29857\ndrm_render_minor {128 + number}\n"
        )
        if ours:
            (tmp_path / f"dev/dri/renderD{128 + number}").touch()

    add(0, 0, simds=0)  # The CPU.
    return add


@pytest.mark.parametrize(("target", "name"), [(90402, "gfx942"), (90010, "gfx90a"), (110000, "gfx1100")])
def test_amd_identity_is_that_of_the_container_s_gpus(rocm, tmp_path, monkeypatch, target, name):
    rocm(1, target)
    rocm(2, target)
    rocm(3, 90500, ours=False)
    assert amd.identify(str(tmp_path)) == {
        "accelerator": f"AMD {name} (0x74a1)",
        "compute_capability": f"{name}, 1216 SIMDs",
        "memory": "192 GiB",
        "count": "2",
        "driver_rocm": "in-tree",
    }
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert amd.identify(str(tmp_path))["count"] == "1"


@pytest.mark.parametrize("targets", [[], [0], [90402, 90010]])
def test_amd_identity_is_never_guessed(rocm, tmp_path, targets):
    for number, target in enumerate(targets, 1):
        rocm(number, target)
    with pytest.raises(LookupError):
        amd.identify(str(tmp_path))
