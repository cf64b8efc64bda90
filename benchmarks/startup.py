"""Time to the first answer, and speed of serving, with real vLLM on the CPU."""

import statistics
from contextlib import AbstractContextManager

from benchmarks.contenders import MODEL, B10Transfer, Disk, Pods
from benchmarks.measuring import Bench, each, interleave
from benchmarks.results import COLD, HIT, MISS, WARM, Results
from benchmarks.serving import Server
from harness.tools import vllm

_NEW, _PEER = f"{HIT}, new workload", "b10-transfer"
_SERVING_ROUNDS = 12


def run(bench: Bench, results: Results) -> None:
    repeats = bench.repeats or 5
    results.facts["engine"] = f"{vllm().name} on the CPU, with {MODEL}"
    disk, peer = Disk(bench.scratch), B10Transfer(bench.scratch)
    with Pods(bench.scratch) as pods:
        peer.miss()
        starts = interleave({COLD: disk.cold, MISS: pods.miss}, (repeats + 1) // 2)
        _ended(disk.warm())  # A first restart still adds to the disk's caches.
        pods.trial()
        restarts = {
            WARM: lambda: _ended(disk.warm()),
            HIT: lambda: _ended(pods.hit()),
            _NEW: lambda: _ended(pods.hit(new_workload=True)),
            _PEER: peer.hit,
        }
        starts |= interleave(restarts, repeats)
        times = results.add("Time to the first answer: vLLM on the CPU", "s", each(starts, lambda run: run.seconds))
        times.ratio(MISS, COLD, "≤", 1.02)
        for name in (HIT, _NEW):
            times.ratio(name, WARM, "≤", 1.02)
            times.ratio(name, _PEER, "≤", 0.75)
        results.add("Engine wait", "ms", {HIT: [1000 * wait for wait in pods.waits]}).at_most(HIT, 150)
        _serve(disk, pods, (repeats + 1) // 2, results)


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
