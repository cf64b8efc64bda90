"""The GPU benchmark with weight files that are not in the page cache."""

from benchmarks import gpu
from benchmarks.measuring import Bench
from benchmarks.results import Results


def run(bench: Bench, results: Results) -> None:
    gpu.compare(("dense",), bench, results, evicts=True)
