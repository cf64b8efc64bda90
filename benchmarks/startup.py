"""Time to Ready and speed of serving with real vLLM on the CPU, plain and in a fresh pod."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import caches, pods, serving
from benchmarks.caches import Cache
from benchmarks.measuring import Bench, BenchmarkError, each, interleave
from benchmarks.results import COLD, HIT, MISS, WARM, Results
from tests.support import s3
from tests.support.tools import eventually, vllm
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

_BALLAST = f"{layout.CACHE}/triton/ballast"


@dataclass(frozen=True)
class _Start:
    ready_seconds: float
    tokens_per_second: float = 0.0
    waited: float = 0.0


class _Disk:
    """Plain vLLM on one machine. Each cold start replaces the caches that the next warm one uses."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._caches = scratch, scratch / "disk"

    def cold(self) -> _Start:
        shutil.rmtree(self._caches, ignore_errors=True)
        with serving.serve(serving.local_caches(self._caches), self._scratch) as server:
            return _Start(server.ready_seconds)

    def warm(self) -> _Start:
        with serving.serve(serving.local_caches(self._caches), self._scratch) as server:
            return _Start(server.ready_seconds, server.tokens_per_second())


class _Workload:
    """vLLM in fresh pods. Each miss is under a new key, which the next trial and hits use."""

    def __init__(self, gateway: pods.Gateway, scratch: Path, ballast: Cache | None = None) -> None:
        self._gateway, self._scratch, self._ballast = gateway, scratch, ballast
        self._name = ""

    def miss(self) -> _Start:
        self._name = new_id()
        with self._gateway.pod(self._name) as pod, ThreadPoolExecutor() as beside:
            loading = beside.submit(self._load, pod)
            with self._serve(pod) as server:
                pod.report("miss")
                loading.result()
                pod.published()
                return _Start(server.ready_seconds)

    def trial(self) -> None:
        with self._gateway.pod(self._name) as pod, self._serve(pod):
            pod.report("trial")

    def hit(self) -> _Start:
        with self._gateway.pod(self._name) as pod, self._serve(pod) as server:
            waited = pod.report("hit").timings.wait_seconds
            if self._ballast and not (pod.shared / _BALLAST).exists():
                raise BenchmarkError(f"{self._ballast.name} was not restored with the model's own cache")
            return _Start(server.ready_seconds, server.tokens_per_second(), waited)

    def _serve(self, pod: pods.Pod) -> AbstractContextManager[serving.Server]:
        return serving.serve(pod.environment() | serving.temporary_files(pod.shared.parent), self._scratch)

    def _load(self, pod: pods.Pod) -> None:
        """Adds a large cache to the tiny model's own while that compiles."""
        if self._ballast:
            eventually((pod.shared / layout.CACHE / layout.OWNER).exists, 300, "the start is decided")
            shutil.copytree(self._ballast.path, pod.shared / _BALLAST)


def run(bench: Bench, results: Results) -> None:
    repeats = bench.repeats or 5
    results.facts["engine"] = f"{vllm().name} on the CPU"
    with (
        s3.serve("minio", bench.scratch / "minio") as s3_server,
        pods.gateway(s3_server.endpoint, s3_server.new_bucket(), bench.scratch / "gateway") as gateway,
    ):
        disk, workloads = _Disk(bench.scratch), {HIT: _Workload(gateway, bench.scratch)}
        firsts = interleave({COLD: disk.cold, MISS: workloads[HIT].miss}, (repeats + 1) // 2)
        if bench.caches:
            ballast = caches.obtain(bench)[-1]
            large = workloads[f"{HIT}, {ballast.size / 1e6:.0f} MB more"] = _Workload(gateway, bench.scratch, ballast)
            large.miss()
        disk.warm()  # A first restart still adds to the disk's caches.
        for workload in workloads.values():
            workload.trial()
        hits = {name: workload.hit for name, workload in workloads.items()}
        restarts = interleave({WARM: disk.warm, **hits}, repeats, {name: 2 for name in hits if name != HIT})

    ready = results.add("Time to Ready: vLLM on the CPU", "s", each(firsts | restarts, lambda run: run.ready_seconds))
    ready.ratio(MISS, COLD, "≤", 1.03)
    waits = results.add(
        "Engine wait", "ms", each({name: restarts[name] for name in hits}, lambda run: 1000 * run.waited)
    )
    for name in hits:
        ready.ratio(name, WARM, "≤", 1.05)
        waits.at_most(name, 100)
    speed = results.add("Serving", "tokens/s", each(restarts, lambda run: run.tokens_per_second))
    # No loss can be measured while the hook's median lies within what plain vLLM gives from run to run.
    speed.ratio(HIT, WARM, "≥", round(min(speed.samples[WARM]) / speed.median(WARM), 3))
