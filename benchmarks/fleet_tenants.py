"""What one namespace's rollout, and a large store, cost everyone else."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.synchronize import Event
from pathlib import Path

from benchmarks.entries import factors, validate
from benchmarks.fleet_world import World, template
from benchmarks.measuring import BenchmarkError, seconds
from benchmarks.results import Results
from harness.tools import eventually
from harness.workloads import deployment
from warmstart.errors import GatewayError
from warmstart.model.messages import AcquireRequest
from warmstart.model.reports import Miss, Report
from warmstart_agent.gateway.client import GatewayClient
from warmstart_hook.shared_dir import new_id

_ENTRIES, _BUSY_PODS, _QUIET_PODS, _MOST_ENTRIES = 500, 200, 100, 2000
_BURSTS = 3


def run(world: World, results: Results, folder: Path) -> None:
    busy, quiet = world.new_namespace(), world.new_namespace()
    keys = [validate(world.registry, busy, factors(number), folder) for number in range(_ENTRIES)]
    validate(world.registry, quiet, factors(0), folder)
    for namespace, count in ((busy, _BUSY_PODS), (quiet, _QUIET_PODS)):
        world.kube.create("deployments", namespace, deployment("llm", template(), count))
        eventually(lambda n=namespace, count=count: len(world.injected(n)) == count, 300, pause=2)
    world.await_mirror(busy, _ENTRIES)
    _rollouts(world, results, busy, quiet, folder)

    for number in range(_ENTRIES, _MOST_ENTRIES):
        validate(world.registry, busy, factors(number), folder)
    world.await_mirror(busy, _MOST_ENTRIES)
    world.restart_controller()
    world.await_mirror(busy, _MOST_ENTRIES)
    times: dict[str, list[float]] = {command: [] for command in ("pin", "unpin", "quarantine", "release")}
    for key in keys[:3]:
        for command, samples in times.items():
            samples.append(seconds(lambda c=command, key=key: world.cluster.warmstart(c, "-n", busy, key[:12])))
            time.sleep(3)
    changing = results.add(f"`kubectl warmstart` on one of {_MOST_ENTRIES:,} entries", "s", times)
    changing.hold("the slowest", max(map(changing.median, times)), "≤", 2, " s")
    world.cluster.warmstart("gc")
    title = f"Controller's peak memory with {_MOST_ENTRIES:,} entries"
    results.add(title, "MiB", {"controller": [world.controller_peak()]}).at_most("controller", 256)
    world.remove(busy), world.remove(quiet)


def _rollouts(world: World, results: Results, busy: str, quiet: str, folder: Path) -> None:
    """The quiet namespace is timed from a process of its own. Each of its pods' first call waits for a token review."""
    witnesses = [world.agent(pod, folder) for pod in world.injected(quiet)]
    bursts = [[world.agent(pod, folder) for pod in world.injected(busy)] for _ in range(_BURSTS)]
    context = multiprocessing.get_context("fork")
    done, found = context.Event(), context.SimpleQueue()
    watcher = context.Process(target=lambda: found.put(_watch(world, quiet, witnesses, done)))
    watcher.start()
    loans = [_burst(clients, _MOST_ENTRIES + number) for number, clients in enumerate(bursts)]
    done.set()
    load = f"while {_BUSY_PODS} pods start on a new key beside {_ENTRIES} entries, 99th percentile"
    for (name, samples), limit in zip(found.get().items(), (1000, 100, 100), strict=True):
        results.add(f"Another namespace's {name}, {load}", "ms", {name: [_p99(samples)]}).at_most(name, limit)
        results.facts[f"samples of {name}"] = str(len(samples))
    results.add(f"Of {_BUSY_PODS} pods, those that got a loan in time", "pods", {"burst": loans})


def _burst(clients: list[GatewayClient], number: int) -> int:
    gate, wanted = threading.Barrier(len(clients)), factors(number)

    def start(client: GatewayClient) -> tuple[bool, Report]:
        os.nice(19)  # For this thread alone. Real agents do not take the gateway's cores.
        ask, is_lent = AcquireRequest(new_id(), wanted), False
        gate.wait()
        grant, began = client.acquire(ask), time.monotonic()
        with suppress(GatewayError):
            is_lent = bool(client.borrow(ask).loans) and time.monotonic() < began + 3
        return is_lent, Miss(ask.start, grant.reason, key=grant.key, factors=wanted, proven=True)

    with ThreadPoolExecutor(len(clients)) as agents:
        lent, reports = zip(*agents.map(start, clients), strict=True)
        list(agents.map(GatewayClient.report, clients, reports))
    return sum(lent)


def _watch(world: World, namespace: str, clients: list[GatewayClient], done: Event) -> dict[str, list[float]]:
    admit, wanted = world.admitter(namespace), factors(0)

    def acquire() -> None:
        clients.append(clients.pop(0))
        if not clients[-1].acquire(AcquireRequest(new_id(), wanted)).offer:
            raise BenchmarkError("the quiet namespace got no cache")

    def repeat(work) -> list[float]:
        samples = []
        while not done.wait(0.1):
            samples.append(1000 * seconds(work))
        return samples

    ways = {"acquire": acquire, "admission of a replica": lambda: admit("replica")}
    ways["admission of a bare pod"] = lambda: admit("bare")
    with ThreadPoolExecutor(len(ways)) as pool:
        return dict(zip(ways, pool.map(repeat, ways.values()), strict=True))


def _p99(samples: list[float]) -> float:
    return sorted(samples)[len(samples) * 99 // 100]
