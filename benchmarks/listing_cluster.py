"""Each command through a cluster with 200 and with 2,000 entries. Its import finds all entries there already."""

import sys

from benchmarks import listing
from benchmarks.entries import factors, validate
from benchmarks.fleet_world import World
from benchmarks.measuring import Bench
from benchmarks.results import Results


def measure(world: World, bench: Bench, results: Results) -> None:
    namespace, cluster, keys = world.new_namespace(), world.cluster, []

    def command(line: list[str]) -> tuple[float, float]:
        words = [*cluster.prefix, sys.executable, "-m", "warmstart_cli", *line, "-n", namespace]
        return listing.measured(words, cluster.environment)

    for first, count in ((0, 200), (200, 2000)):
        keys += [validate(world.registry, namespace, factors(number), bench.scratch) for number in range(first, count)]
        world.await_mirror(namespace, len(keys))
        listing.compare(f"through a cluster with {count:,} entries", command, keys, bench, results)
