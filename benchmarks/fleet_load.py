"""Runs within the cluster's network, and prints the fleet suite's comparisons.

The fleet's pods are admitted and never scheduled. This process speaks for their agents, with their own tokens.
"""

import itertools
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec

from benchmarks import fleet_tenants
from benchmarks.entries import factors, validate
from benchmarks.fleet_world import World, template
from benchmarks.measuring import BenchmarkError, interleave, seconds
from benchmarks.results import Results
from harness.tools import eventually
from harness.workloads import deployment, pod, toy
from warmstart.archive import manifest as manifests
from warmstart.archive.restoring import audit
from warmstart.model.messages import AcquireRequest
from warmstart.model.reports import Hit, Report
from warmstart.policy import Limits
from warmstart.reasons import Reason
from warmstart.registry.paths import Scope
from warmstart_agent.gateway.client import GatewayClient
from warmstart_hook.shared_dir import new_id

SIZES = ((200, 50), (2000, 500))
_REPLICAS, _PODS_PER_SECOND = 20, 40


def injection_delay(world: World, results: Results, repeats: int) -> None:
    def start(annotated: bool, **container: object) -> float:
        name, made = f"pod-{new_id()}", toy(container={"command": ["sh", "-c", "cat /proc/uptime"], **container})
        made["spec"]["restartPolicy"] = "Never"
        if not annotated:
            made["metadata"]["annotations"].clear()
        began = float(Path("/proc/uptime").read_text().split()[0])
        world.kube.create("pods", "default", pod(name, made))
        eventually(lambda: world.kube.get("pods", "default", name)["status"]["phase"] == "Succeeded", 120, pause=0.5)
        started = float(world.kube.log("default", name, container="engine").split()[0])
        world.kube.delete("pods", "default", name)
        return started - began

    own, recorded = "injected, PYTHONPATH in the pod's spec", "injected"
    pods = {
        "plain": partial(start, False),
        own: partial(start, True, env=[{"name": "PYTHONPATH", "value": "/app"}]),
        recorded: partial(start, True),
    }
    found = results.add("From a pod's creation to its engine's first instruction", "s", interleave(pods, repeats))
    for name in (own, recorded):
        found.hold(f"{name} less plain", found.median(name) - found.median("plain"), "≤", 1.2, " s")


def admit(world: World, namespace: str, pods: int) -> dict[str, float]:
    """Creates the pods through Deployments. Returns the 99th percentiles of admissions timed meanwhile, in ms."""
    send, times = world.admitter(namespace), {"replica": [], "bare": []}
    for number, kind in zip(range(pods // _REPLICAS), itertools.cycle(times)):
        due = time.monotonic() + _REPLICAS / _PODS_PER_SECOND
        world.kube.create("deployments", namespace, deployment(f"llm-{number}", template(), _REPLICAS))
        while time.monotonic() < due:
            times[kind].append(1000 * seconds(partial(send, kind)))
            time.sleep(0.02)
    eventually(lambda: len(world.injected(namespace)) == pods, 300, "every pod is injected", pause=2)
    return {kind: sorted(each)[len(each) * 99 // 100] for kind, each in times.items()}


def burst(world: World, namespace: str, key: str, clients: list[GatewayClient]) -> list[float]:
    """Nothing is fetched ahead, so each start also waits for TLS, its token's review and the download."""
    gate, wanted, scope = threading.Barrier(len(clients)), factors(0), Scope(namespace)
    record = partial(world.registry.store.get, scope.record(key), 1 << 30)

    def start(client: GatewayClient) -> tuple[float, Report]:
        ask = AcquireRequest(new_id(), wanted)
        gate.wait()
        began = time.perf_counter()
        offer = client.acquire(ask).offer
        blobs = client.blobs(key, offer.generation)
        audit(manifests.load(blobs, offer.build.manifest, Limits()), blobs)
        hit = {"key": key, "factors": wanted, "generation": offer.generation, "proven": True}
        return time.perf_counter() - began, Hit(ask.start, Reason.VALIDATED, **hit)

    before = record()
    with ThreadPoolExecutor(len(clients)) as agents:
        waits, reports = zip(*agents.map(start, clients), strict=True)
        list(agents.map(GatewayClient.report, clients, reports))
    if (hits := world.registry.usage.read(scope.usage(key)).hits) != len(clients):
        raise BenchmarkError(f"{len(clients)} hits were counted as {hits}")
    if record() != before:
        raise BenchmarkError("a hit wrote to the record")
    return list(waits)


def load(world: World, folder: Path, pods: int, entries: int) -> dict[str, float]:
    namespace = world.new_namespace()
    key, *_ = (validate(world.registry, namespace, factors(number), folder) for number in range(entries))
    admission = admit(world, namespace, pods)
    world.await_mirror(namespace, entries)
    waits = burst(world, namespace, key, [world.agent(each, folder) for each in world.injected(namespace)[:entries]])
    peaks = [world.controller_peak()]
    world.restart_controller()
    world.await_mirror(namespace, entries)
    peaks.append(world.controller_peak())
    return {**admission, "burst": max(waits), "memory": max(peaks)}


def main() -> None:
    # Each thread that waits for the interpreter wakes at this interval. At the default, 500 of them fill a core.
    sys.setswitchinterval(1)
    world, results, found = World(), Results("fleet"), {}
    injection_delay(world, results, int(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        fleet_tenants.run(world, results, Path(folder))
    for pods, entries in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            found[f"{pods:,} pods, {entries} entries"] = load(world, Path(folder), pods, entries)
    for measure, title, unit, limit in (
        ("memory", "Controller's peak memory", "MiB", 256),
        ("replica", "Admission's round trip for a replica, 99th percentile", "ms", 50),
        ("bare", "Admission's round trip for a bare pod, 99th percentile", "ms", 50),
        ("burst", "Slowest of a quarter of the pods, starting at once on one key", "s", Limits().wait_seconds),
    ):
        results.add(title, unit, {size: [each[measure]] for size, each in found.items()}).at_most([*found][-1], limit)
    sys.stdout.buffer.write(msgspec.json.encode(results))


if __name__ == "__main__":
    main()
