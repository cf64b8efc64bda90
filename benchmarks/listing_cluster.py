"""Each command through a cluster with 200 and with 2,000 entries. Its import finds all entries there already."""

import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks import listing
from benchmarks.entries import factors, validate
from benchmarks.fleet import run_inside
from benchmarks.fleet_world import World
from benchmarks.measuring import Bench
from benchmarks.results import Results


def run(bench: Bench, results: Results) -> None:
    run_inside("benchmarks.listing_cluster", bench.repeats or 3, bench, results)


def _measure(world: World, bench: Bench, results: Results) -> None:
    namespace, keys = world.new_namespace(), []

    def command(line: list[str]) -> tuple[float, float]:
        return listing.measured([sys.executable, "-m", "warmstart_cli", *line, "-n", namespace])

    for first, count in ((0, 200), (200, 2000)):
        keys += [validate(world.registry, namespace, factors(number), bench.scratch) for number in range(first, count)]
        world.await_mirror(namespace, len(keys))
        listing.compare(f"through a cluster with {count:,} entries", command, keys, bench, results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _measure(World(), Bench(Path(folder), (), int(sys.argv[1])), found := Results("listing_cluster"))
    sys.stdout.buffer.write(msgspec.json.encode(found))
