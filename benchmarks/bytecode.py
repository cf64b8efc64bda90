"""A hit against a restart on a warm disk, in an image that was built without Python's bytecode."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from benchmarks.contenders import Disk, Pods
from benchmarks.measuring import Bench, interleave
from benchmarks.results import HIT, WARM, Results
from benchmarks.serving import Server

_ROOTS = {"writable": "", "read-only": "1"}


def run(bench: Bench, results: Results) -> None:
    disk, layer = Disk(bench.scratch), bench.scratch / "bytecode"

    def image(root: str) -> dict[str, str]:
        """With a prefix, Python ignores the bytecode that lies beside the sources. A new container starts with none."""
        shutil.rmtree(layer, ignore_errors=True)
        return {"PYTHONPYCACHEPREFIX": str(layer), "PYTHONDONTWRITEBYTECODE": _ROOTS[root]}

    def seconds(start: Callable[..., AbstractContextManager[Server]], root: str) -> float:
        with start(**image(root)) as server:
            return server.seconds

    with Pods(bench.scratch) as pods:
        disk.cold()
        seconds(disk.warm, "writable")  # A first restart still adds to the disk's caches.
        pods.miss(**image("read-only"))
        pods.trial(**image("read-only"))
        starts = {WARM: disk.warm, HIT: pods.hit}
        contenders = {f"{name}, {root}": partial(seconds, starts[name], root) for root in _ROOTS for name in starts}
        times = results.add(
            "Time to the first answer, without bytecode", "s", interleave(contenders, bench.repeats or 3)
        )
    for root in _ROOTS:
        times.ratio(f"{HIT}, {root}", f"{WARM}, {root}", "≤", 0.65)
