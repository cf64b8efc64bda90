"""`warmstart ls` and `warmstart gc` on a folder of 2,000 entries."""

import os
import subprocess
import sys
import time
from functools import partial

from benchmarks.entries import factors, validate
from benchmarks.measuring import Bench, BenchmarkError, each, interleave
from benchmarks.results import Results
from warmstart_cli.targets.local import registry_at

_ENTRIES = 2000


def run(bench: Bench, results: Results) -> None:
    store = str(bench.scratch / "store")
    registry = registry_at(store, None)
    for number in range(_ENTRIES):
        validate(registry, "_local", factors(number), bench.scratch)
    commands = {"ls": partial(_command, "ls", store, _ENTRIES + 1), "gc": partial(_command, "gc", store, 1)}
    runs = interleave(commands, bench.repeats or 5)
    times = results.add(f"Time on {_ENTRIES:,} entries", "s", each(runs, lambda run: run[0]))
    memory = results.add(f"Peak memory on {_ENTRIES:,} entries", "MiB", each(runs, lambda run: run[1]))
    for name in commands:
        times.at_most(name, 2)
        memory.at_most(name, 128)


def _command(name: str, store: str, lines: int) -> tuple[float, float]:
    """Its seconds and its peak MiB."""
    command, began = [sys.executable, "-m", "warmstart_cli", name, "--store", store], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status or len(printed) != lines:
        raise BenchmarkError(f"`warmstart {name}` printed {len(printed)} lines, and not {lines}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024
