"""Runs contenders in turn, so that whatever else the machine does hits them all alike."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.tools import ROOT

T = TypeVar("T")


class BenchmarkError(Exception):
    """A run did not do the work that it is timed for."""


@dataclass(frozen=True)
class Bench:
    """What the person who runs a suite chose."""

    scratch: Path
    caches: Sequence[Path] = ()
    repeats: int | None = None


def interleave(
    contenders: Mapping[str, Callable[[], T]], repeats: int, every: Mapping[str, int] | None = None
) -> dict[str, list[T]]:
    """Each round has another order, so that no contender always follows the same one.

    A contender named in `every` joins only one round in so many.
    """
    names, chance = list(contenders), random.Random(0)
    samples: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(repeats):
        print(f"round {turn + 1} of {repeats}: {', '.join(names)}", file=sys.stderr)
        for name in chance.sample(names, len(names)):
            if turn % (every or {}).get(name, 1) == 0:
                samples[name].append(contenders[name]())
    return samples


def each(samples: Mapping[str, list[T]], value: Callable[[T], float]) -> dict[str, list[float]]:
    return {name: [value(run) for run in runs] for name, runs in samples.items()}


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@contextmanager
def service(module: str, *arguments: object) -> Iterator[str]:
    """Runs a server in a process of its own, so that it shares no GIL with what is timed. It prints its URL."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            if not url:
                raise BenchmarkError(f"{module} did not start")
            yield url
        finally:
            process.kill()
