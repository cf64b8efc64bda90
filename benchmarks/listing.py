"""Each command on a folder of 200 and of 2,000 entries."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.entries import factors, validate
from benchmarks.measuring import Bench, BenchmarkError, each
from benchmarks.results import Results
from warmstart_cli.targets.local import registry_at

_COPY = "cp -a and sync"
_READ_ALL = ("verify", "export", "import")


def run(bench: Bench, results: Results) -> None:
    store, keys = bench.scratch / "store", []
    for count in (200, 2000):
        registry = registry_at(str(store), None)
        keys += [validate(registry, "_local", factors(number), bench.scratch) for number in range(len(keys), count)]
        copy = partial(measured, ["sh", "-c", 'cp -a "$0" "$1" && sync -f "$1"', store, bench.scratch / "new"])
        compare(f"on a folder of {count:,} entries", partial(_on_folder, store), keys, bench, results, copy)


def compare(
    where: str,
    command: Callable[[list[str]], tuple[float, float]],
    keys: list[str],
    bench: Bench,
    results: Results,
    copy: Callable[[], tuple[float, float]] | None = None,
) -> None:
    runs: dict[str, list[tuple[float, float]]] = {}
    for _ in range(bench.repeats or 3):
        key, file = keys.pop()[:12], str(bench.scratch / "export")
        lines = [["ls"], *([name, key] for name in ("show", "quarantine", "release", "pin", "delete"))]
        lines[-1].append("--force")
        for line in (*lines, ["gc"], ["verify"], ["export", "-o", file], ["import", file]):
            runs.setdefault(line[0], []).append(command(line))
        shutil.rmtree(bench.scratch / "new", ignore_errors=True)
        if copy:
            runs.setdefault(_COPY, []).append(copy())
            shutil.rmtree(bench.scratch / "new")
    times = results.add(f"Time {where}", "s", each(runs, lambda run: run[0]))
    memory = results.add(f"Peak memory {where}", "MiB", each(runs, lambda run: run[1]))
    for name in runs.keys() - {*_READ_ALL, _COPY}:
        times.at_most(name, 2)
        memory.at_most(name, 128)
    for name in _READ_ALL if copy else ():
        times.ratio(name, _COPY, "≤", 2)


def measured(command: Sequence[object]) -> tuple[float, float]:
    """Its seconds and its peak MiB."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise BenchmarkError(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def _on_folder(store: Path, line: list[str]) -> tuple[float, float]:
    target = store.with_name("new") if line[0] == "import" else store
    return measured([sys.executable, "-m", "warmstart_cli", *line, "--store", target])
