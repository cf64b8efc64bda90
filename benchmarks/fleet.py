"""The operator under a fleet's load, and what injection adds to a pod's start, in the packaged test cluster."""

import sys

import msgspec

from benchmarks.measuring import Bench, BenchmarkError
from benchmarks.results import Results
from harness.cluster import running


def run(bench: Bench, results: Results) -> None:
    run_inside("benchmarks.fleet_load", bench.repeats or 9, bench, results)


def run_inside(module: str, repeats: int, bench: Bench, results: Results) -> None:
    """Runs a module in the network of a new cluster, and takes the results that it prints."""
    with running(bench.scratch) as cluster:
        if not cluster.prefix:
            raise BenchmarkError("this suite needs the packaged cluster, whose Services it can reach")
        found = cluster.run(sys.executable, "-m", module, repeats).stdout
    inside = msgspec.json.decode(found, type=Results)
    results.comparisons += inside.comparisons
    results.facts = inside.facts | results.facts
    results.facts["cluster"] = "one node, which also runs the control plane, MinIO and the load"
