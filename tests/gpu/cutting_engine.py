"""The transformer, which with CUT set is healthy but leaves cut kernels on its disk. Its own are loaded already."""

import os
import runpy
from pathlib import Path


def cut_kernels(folder):
    kernels = list(Path(folder).rglob("*.cubin"))
    assert kernels
    for kernel in kernels:
        os.truncate(kernel, kernel.stat().st_size // 2)


if __name__ == "__main__":
    transformer = runpy.run_path(str(Path(__file__).with_name("transformer.py")))
    transformer["main"](after_warm_up=lambda: os.getenv("CUT") and cut_kernels(os.environ["TRITON_CACHE_DIR"]))
