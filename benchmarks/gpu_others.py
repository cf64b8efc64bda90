"""The GPU benchmark on a mixture of experts, and on a model with a LoRA adapter."""

from benchmarks import gpu
from benchmarks.measuring import Bench
from benchmarks.results import Results
from harness.gpu_engines import EXPERTS, SERVERS


def run(bench: Bench, results: Results) -> None:
    gpu.compare((EXPERTS, SERVERS[0]), bench, results)
