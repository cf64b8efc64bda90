"""Time to the first answer, and speed of serving, with real vLLM on the CPU."""

import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager

from benchmarks.contenders import MODEL, B10Transfer, Command, Disk, Pods, evict_files
from benchmarks.measuring import Bench, each, interleave
from benchmarks.results import COLD, HIT, MISS, WARM, Results
from benchmarks.serving import Server
from harness.tools import vllm

_RUN, _PEER = f"{HIT}, by warmstart run", "b10-transfer"
_WORKER = ("--distributed-executor-backend", "mp")
_SERVING_ROUNDS = 12


def run(bench: Bench, results: Results) -> None:
    repeats = bench.repeats or 5
    results.facts["engine"] = f"{vllm().name} on the CPU, with {MODEL}"
    disk, peer, command = Disk(bench.scratch), B10Transfer(bench.scratch), Command(bench.scratch)
    with Pods(bench.scratch) as pods:
        peer.miss()
        command.start("miss")
        command.start("trial")
        starts = interleave({COLD: disk.cold, MISS: pods.miss}, max(repeats // 2, 1))
        _ended(disk.warm())  # A first restart still adds to the disk's caches.
        pods.trial()
        starts |= interleave(_restarts(disk, pods) | {_RUN: lambda: command.start("hit"), _PEER: peer.hit}, repeats)
        times = results.add("Time to the first answer: vLLM on the CPU", "s", each(starts, lambda run: run.seconds))
        times.ratio(MISS, COLD, "≤", 0.95)
        for name in (HIT, _RUN):
            times.ratio(name, WARM, "≤", 0.75)
        times.ratio(HIT, _PEER, "≤", 0.6)
        _add_memory("one process", starts, results)
        results.add("Engine wait", "ms", {HIT: [1000 * wait for wait in pods.waits]}).at_most(HIT, 150)
        starts = interleave(_restarts(disk, pods, evict_files), (repeats + 1) // 2)
        results.add("With an empty page cache", "s", each(starts, lambda run: run.seconds)).ratio(HIT, WARM, "≤", 0.65)
        _serve(disk, pods, max(repeats // 2, 1), results)
    (scratch := bench.scratch / "worker").mkdir()
    with Pods(scratch, _WORKER) as pods:
        disk = Disk(bench.scratch, _WORKER)
        _ended(disk.warm())
        pods.miss()
        pods.trial()
        starts = interleave(_restarts(disk, pods), repeats)
        times = results.add(
            "Time to the first answer: with a worker process", "s", each(starts, lambda run: run.seconds)
        )
        times.ratio(HIT, WARM, "≤", 0.55)
        _add_memory("with a worker process", starts, results)


def _restarts(disk: Disk, pods: Pods, before: Callable[[], object] = dict) -> dict[str, Callable[[], Server]]:
    def restart(start: Callable[[], AbstractContextManager[Server]]) -> Server:
        before()
        return _ended(start())

    return {WARM: lambda: restart(disk.warm), HIT: lambda: restart(pods.hit)}


def _add_memory(case: str, starts: dict[str, list[Server]], results: Results) -> None:
    samples = each({name: starts[name] for name in (WARM, HIT)}, lambda run: run.memory_mib)
    results.add(f"Peak memory: {case}", "MiB", samples).ratio(HIT, WARM, "≤", 1.05)


def _ended(start: AbstractContextManager[Server]) -> Server:
    with start as server:
        return server


def _serve(disk: Disk, pods: Pods, pairs: int, results: Results) -> None:
    """Two servers are up at once and take turns, so that the machine's drift falls on both."""
    samples: dict[str, list[float]] = {WARM: [], HIT: []}
    for _ in range(pairs):
        with disk.warm() as plain, pods.hit() as ours:
            servers = {WARM: plain.tokens_per_second, HIT: ours.tokens_per_second}
            interleave(servers, 1)  # First requests compile.
            for name, speeds in interleave(servers, _SERVING_ROUNDS).items():
                samples[name] += speeds
    ratios = [ours / plain for ours, plain in zip(samples[HIT], samples[WARM], strict=True)]
    results.add("Serving", "tokens/s", samples).hold(f"{HIT} ÷ {WARM}", statistics.mean(ratios), "≥", 0.99, "x")
    results.facts["serving ratio's standard error"] = f"{statistics.stdev(ratios) / len(ratios) ** 0.5:.3f}"
