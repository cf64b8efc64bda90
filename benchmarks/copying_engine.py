"""copying_engine CACHE COPIES: an engine whose compiler copies a cache. It runs until its input closes."""

import os
import sys
from pathlib import Path

from warmstart_hook import api


def compile_by_copying(cache: Path, copies: int) -> None:
    """Each copy has its bytes shifted, so that copies compress like the original and none is a duplicate."""
    files = [path for path in cache.rglob("*") if path.is_file()]
    for copy in range(copies):
        shift = bytes((value + copy) % 256 for value in range(256))
        for path in files:
            target = Path(os.environ["TRITON_CACHE_DIR"], str(copy), path.relative_to(cache))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes().translate(shift))
    os.sync()  # A compiler is slow enough for the disk to keep up.


if __name__ == "__main__":
    start = api.begin({"model": "copies"}, device="cpu")
    with start.warm_up():
        if not start.restored:
            compile_by_copying(Path(sys.argv[1]), int(sys.argv[2]))
    start.ready([-1.0])
    sys.stdin.read()
