"""Real SGLang's start on a GPU, as in the suite `gpu`."""

from benchmarks import gpu
from benchmarks.measuring import Bench
from benchmarks.results import Results


def run(bench: Bench, results: Results) -> None:
    gpu.compare((gpu.IN_SGLANG,), bench, results)
