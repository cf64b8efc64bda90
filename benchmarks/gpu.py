"""A real engine's start on a GPU: cold, on a warm disk, and under `warmstart run`.

Each plain start runs at the same time as the start that it is compared with, and so do a suite's models.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measuring import Bench, BenchmarkError, each, interleave
from benchmarks.results import COLD, HIT, MISS, WARM, Results
from benchmarks.serving import evict, family, local_caches
from harness.engines import Served, agree
from harness.gpu_engines import SERVERS, TOLERANCE, gpu_engine, versions, write_weights
from harness.runs import Site
from harness.tools import ROOT, free_port

TIMES_KERNELS = "FP8"
_CHANGED = f"{MISS}, changed flag"
IN_SGLANG = "dense in SGLang"
_TARGETS = {SERVERS[1]: 0.55, IN_SGLANG: 0.75}


@dataclass(frozen=True)
class Start:
    answered_seconds: float
    answer: Any
    # The time in Triton's and DeepGEMM's compilers.
    kernel_seconds: float
    gpu_mib: float
    waited_seconds: float = 0.0


def run(bench: Bench, results: Results) -> None:
    compare(("dense", SERVERS[1]), bench, results)


def compare(names: Sequence[str], bench: Bench, results: Results, *, evicts: bool = False) -> None:
    """With `evicts`, restarts take turns, and each finds none of the weights in the page cache."""
    results.facts |= versions(names[0])
    weights = write_weights(bench.scratch / "weights") if any(name.startswith("dense") for name in names) else []
    with ThreadPoolExecutor() as pool:
        found = pool.map(
            lambda name: _measure(name, bench.scratch / str(names.index(name)), weights, bench.repeats or 3, evicts),
            names,
        )
        for name, starts in zip(names, found, strict=True):
            what = f"{name}{', weights not in the page cache' * evicts}, on {results.facts['device']}"
            times = results.add(
                f"Time to the first answer: {what}", "s", each(starts, lambda run: run.answered_seconds)
            )
            times.ratio(HIT, WARM, "≤", 0.65 if evicts else _TARGETS.get(name, 0.7))
            times.ratio(MISS, COLD, "≤", 0.95)
            if name == TIMES_KERNELS:
                kernels = results.add(f"Compiling kernels: {what}", "s", each(starts, lambda run: run.kernel_seconds))
                kernels.ratio(_CHANGED, COLD, "≤", 0.25)
            memory = each({kind: starts[kind] for kind in (WARM, HIT)}, lambda start: start.gpu_mib)
            results.add(f"GPU memory: {what}", "MiB", memory).ratio(HIT, WARM, "≤", 1.05)
            waits = each({HIT: starts[HIT]}, lambda start: 1000 * start.waited_seconds)
            results.add(f"Engine wait: {what}", "ms", waits).at_most(HIT, 150)


def _measure(name: str, scratch: Path, weights: list[Path], repeats: int, evicts: bool) -> dict[str, list[Start]]:
    with Site(scratch) as site:
        engine, disk = replace(gpu_engine(name, scratch / "model"), logs_compiling=False), scratch / "disk"
        if name != TIMES_KERNELS:  # The tests' plugins would end what a spare may import.
            engine = replace(engine, path=os.environ.get("PYTHONPATH", ""))
        for file in weights if name.startswith("dense") else ():
            (engine.folder / file.name).symlink_to(file)

        def plain(label: str = WARM) -> Start:
            began, port, kernels = time.perf_counter(), free_port(), site.new_file("times")
            settings = {**engine.environment(scratch), **local_caches(disk), **_timing(kernels), "HOME": str(disk)}
            served = Served(site.spawn(engine.command(port), settings), port)
            return _timed(f"{name}, {label}", served, began, kernels)

        def shared(outcome: str, *flags: str) -> Start:
            began, kernels = time.perf_counter(), site.new_file("times")
            served = engine.start(site, *flags, **_timing(kernels))
            start = _timed(f"{name}, {outcome}", served, began, kernels, served.report)
            [report] = served.run.reports
            print(f"{name}, {outcome}: {report['message']} {report['timings']}", file=sys.stderr)
            if report["outcome"] != outcome:
                raise BenchmarkError(f"a start was {report['outcome']}, not {outcome}: {report['message']}")
            return replace(start, waited_seconds=report["timings"]["wait_seconds"])

        def cold() -> Start:
            shutil.rmtree(disk, ignore_errors=True)
            return plain(COLD)

        def miss() -> Start:
            shutil.rmtree(site.location, ignore_errors=True)
            return shared("miss")

        def evicted(start: Callable[[], Start]) -> Start:
            evict(weights[0].parent)
            return start()

        starts = _together({COLD: cold, MISS: miss}, max(repeats // 3, 1))
        # A first restart still adds to the disk's caches.
        starts["trial"] = _together({"trial": lambda: shared("trial"), "first": plain}, 1)["trial"]
        restarts: dict[str, Callable[[], Start]] = {WARM: plain, HIT: lambda: shared("hit")}
        in_turn = {kind: partial(evicted, start) for kind, start in restarts.items()}
        starts |= interleave(in_turn, repeats) if evicts else _together(restarts, repeats)
        if name == TIMES_KERNELS:
            starts[_CHANGED] = [shared("miss", "--max-model-len", "2048")]
    if not agree([start.answer for start in (starts[MISS][-1], *starts[HIT])], TOLERANCE):
        raise BenchmarkError(f"a hit's answer differs from its publisher's, with the {name} model")
    return starts


def _together(contenders: dict[str, Callable[[], Start]], rounds: int) -> dict[str, list[Start]]:
    with ThreadPoolExecutor() as pool:
        starts = [list(pool.map(lambda start: start(), contenders.values())) for _ in range(rounds)]
    return {name: [each_round[at] for each_round in starts] for at, name in enumerate(contenders)}


def _timing(kernels: Path) -> dict[str, str]:
    kernels.touch()
    return {"KERNEL_TIMES": str(kernels), "DG_JIT_NVCC_COMPILER": str(ROOT / "benchmarks/timed-nvcc")}


def _timed(label: str, served: Served, began: float, kernels: Path, before_stop: Callable[[], object] = dict) -> Start:
    """Prints its times too, since a whole run takes long and may be cut short."""
    served.await_health()
    ready = time.perf_counter() - began
    answer, answered = served.ask(), time.perf_counter() - began
    before_stop()
    gpu_mib = _gpu_mib(served.run.process.pid)
    served.run.stop()
    compiling = sum(float(line.split()[1]) for line in kernels.read_text().splitlines())
    print(f"{label}: ready at {ready:.1f} s, answered at {answered:.1f}, {compiling:.1f} in kernels", file=sys.stderr)
    return Start(answered, answer, compiling, gpu_mib)


def _gpu_mib(pid: int) -> float:
    """Needs the node's process ids, since the driver gives those."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = [line.split(",") for line in subprocess.check_output(query, text=True).splitlines()]
    return sum(float(used) for owner, used in rows if int(owner) in family(pid)) or float("nan")
