"""A hit against a restart on a warm disk, in an image that was built without Python's bytecode."""

import shutil

from benchmarks import images
from benchmarks.contenders import Disk, Pods
from benchmarks.measuring import Bench
from benchmarks.results import Results

_ROOTS = {"writable": "", "read-only": "1"}


def run(bench: Bench, results: Results) -> None:
    disk, layer = Disk(bench.scratch), bench.scratch / "bytecode"

    def image(root: str) -> dict[str, str]:
        """With a prefix, Python ignores the bytecode that lies beside the sources. A new container starts with none."""
        shutil.rmtree(layer, ignore_errors=True)
        return {"PYTHONPYCACHEPREFIX": str(layer), "PYTHONDONTWRITEBYTECODE": _ROOTS[root]}

    with Pods(bench.scratch) as pods:
        disk.cold()
        images.seconds(disk.warm, image, "writable")  # A first restart still adds to the disk's caches.
        pods.miss(**image("read-only"))
        pods.trial(**image("read-only"))
        samples = images.restarts(bench, disk, pods, image, _ROOTS)
    images.expect(results.add("Time to the first answer, without bytecode", "s", samples), _ROOTS, 0.65)
