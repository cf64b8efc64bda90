"""Times a hit and a restart on a warm disk in each of several images."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial

from benchmarks.contenders import Disk, Pods
from benchmarks.measuring import Bench, interleave
from benchmarks.results import HIT, WARM, Comparison
from benchmarks.serving import Server

# Gives the variables of a new container of that kind.
Image = Callable[[str], dict[str, str]]


def seconds(start: Callable[..., AbstractContextManager[Server]], image: Image, kind: str) -> float:
    with start(**image(kind)) as server:
        return server.seconds


def restarts(bench: Bench, disk: Disk, pods: Pods, image: Image, kinds: Iterable[str]) -> dict[str, list[float]]:
    starts = {WARM: disk.warm, HIT: pods.hit}
    contenders = {f"{name}, {kind}": partial(seconds, starts[name], image, kind) for kind in kinds for name in starts}
    return interleave(contenders, bench.repeats or 3)


def expect(times: Comparison, kinds: Iterable[str], ratio: float) -> None:
    for kind in kinds:
        times.ratio(f"{HIT}, {kind}", f"{WARM}, {kind}", "≤", ratio)
