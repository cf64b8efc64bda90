"""A hit against a restart on a warm disk, with real SGLang on the CPU. Its image has no bytecode."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from benchmarks.contenders import Disk, Pods
from benchmarks.measuring import Bench, interleave
from benchmarks.results import HIT, WARM, Results
from benchmarks.serving import Server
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

    def seconds(start: Callable[..., AbstractContextManager[Server]], kind: str) -> float:
        with start(**image(kind)) as server:
            return server.seconds

    with Pods(bench.scratch, _FLAGS, "sglang") as pods:
        seconds(disk.warm, _IMAGES[1])  # It fills the disk's caches, and makes that image.
        pods.miss(**image(_IMAGES[0]))
        pods.trial(**image(_IMAGES[1]))
        starts = {WARM: disk.warm, HIT: pods.hit}
        contenders = {f"{name}, {kind}": partial(seconds, starts[name], kind) for kind in _IMAGES for name in starts}
        times = results.add(
            "Time to the first answer: SGLang on the CPU", "s", interleave(contenders, bench.repeats or 3)
        )
    for kind in _IMAGES:
        times.ratio(f"{HIT}, {kind}", f"{WARM}, {kind}", "≤", 0.75)
