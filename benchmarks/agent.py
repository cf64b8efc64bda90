"""A pod's agent with the largest cache and with ten times that: its memory, its times, and the engine's wait."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from benchmarks import caches, pods
from benchmarks.caches import Cache
from benchmarks.measuring import Bench, each, interleave
from benchmarks.results import Results
from harness import s3
from harness.tools import ROOT, eventually
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

ONE, TEN = "1x", "10x"
_SETTLE_SECONDS = 2


@dataclass(frozen=True)
class _Job:
    seconds: float
    peak: float
    idle: float
    wait_seconds: float


def run(bench: Bench, results: Results) -> None:
    cache = caches.obtain(bench)[-1]
    with (
        s3.serve("minio", bench.scratch / "minio") as server,
        pods.gateway(server.endpoint, server.new_bucket(), bench.scratch / "gateway") as gateway,
    ):
        sizes = {name: partial(_life, gateway, cache, copies) for name, copies in {ONE: 1, TEN: 10}.items()}
        lives = interleave(sizes, bench.repeats or 3)

    results.facts["1x"] = str(cache)
    jobs = {f"{job} {size}": [life[job] for life in lives[size]] for job in ("publish", "restore") for size in lives}
    for name, field, limit in (("at peak", "peak", 128), ("when idle afterwards", "idle", 40)):
        memory = results.add(f"Agent memory {name}", "MiB", each(jobs, lambda job, field=field: getattr(job, field)))
        memory.hold("the most", max(map(memory.median, jobs)), "≤", limit, " MiB")
    times = results.add("Agent time", "s", each(jobs, lambda job: job.seconds))
    for job in ("publish", "restore"):
        times.ratio(f"{job} {TEN}", f"{job} {ONE}", "≤", 11)
    waits = results.add("Engine wait on a hit", "ms", each(lives, lambda life: 1000 * life["restore"].wait_seconds))
    waits.at_most(ONE, 150)


def _life(gateway: pods.Gateway, cache: Cache, copies: int) -> dict[str, _Job]:
    """Three pods of a new workload: one publishes, one tries, one hits."""
    workload = new_id()
    with gateway.pod(workload) as pod, _engine(pod, cache, copies):
        waited = pod.report("miss").timings.wait_seconds
        publish = _job(pod, pod.published().seconds, waited)
    with gateway.pod(workload) as pod, _engine(pod, cache, copies):
        pod.report("trial")
    os.sync()
    with gateway.pod(workload) as pod:
        # A real engine's imports take longer than the download, which ends with this folder being filled.
        eventually(lambda: os.listdir(pod.shared / "modelinfos"), 300, "the agent fetches ahead")
        with _engine(pod, cache, copies):
            timings = pod.report("hit").timings
            return {"publish": publish, "restore": _job(pod, timings.restore_seconds, timings.wait_seconds)}


def _job(pod: pods.Pod, seconds: float, waited: float) -> _Job:
    time.sleep(_SETTLE_SECONDS)
    return _Job(seconds, pod.memory("VmHWM"), pod.memory("VmRSS"), waited)


@contextmanager
def _engine(pod: pods.Pod, cache: Cache, copies: int) -> Iterator[None]:
    command = [sys.executable, ROOT / "benchmarks/copying_engine.py", cache.path, str(copies)]
    environment = os.environ | pod.environment() | {layout.WAIT_VARIABLE: "300"}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE):
        yield
