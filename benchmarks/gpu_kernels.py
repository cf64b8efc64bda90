"""The GPU benchmark on an FP8 model, with the time in kernel compilers, and a start that borrows its kernels."""

from benchmarks import gpu
from benchmarks.measuring import Bench
from benchmarks.results import Results


def run(bench: Bench, results: Results) -> None:
    gpu.compare((gpu.TIMES_KERNELS,), bench, results)
