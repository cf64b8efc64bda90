"""A hit against a restart on a warm disk, with real SGLang on the CPU. Its image has no bytecode."""

import shutil

from benchmarks import images
from benchmarks.contenders import Disk, Pods
from benchmarks.measuring import Bench
from benchmarks.results import Results
from harness.tools import sglang

_FLAGS = ("--enable-torch-compile",)
_IMAGES = ("no bytecode", "with bytecode")


def run(bench: Bench, results: Results) -> None:
    results.facts["engine"] = f"{sglang().name} on the CPU, with a Llama of six layers"
    disk = Disk(bench.scratch, _FLAGS, "sglang")

    def image(kind: str) -> dict[str, str]:
        """A new container with a writable root. Python keeps all bytecode under the prefix."""
        shutil.rmtree(bench.scratch / _IMAGES[0], ignore_errors=True)
        python = {"PYTHONPYCACHEPREFIX": str(bench.scratch / kind), "PYTHONDONTWRITEBYTECODE": ""}
        return {"MODEL": str(sglang() / "model"), **python}

    with Pods(bench.scratch, _FLAGS, "sglang") as pods:
        images.seconds(disk.warm, image, _IMAGES[1])  # It fills the disk's caches, and makes that image.
        pods.miss(**image(_IMAGES[0]))
        pods.trial(**image(_IMAGES[1]))
        samples = images.restarts(bench, disk, pods, image, _IMAGES)
    images.expect(results.add("Time to the first answer: SGLang on the CPU", "s", samples), _IMAGES, 0.75)
