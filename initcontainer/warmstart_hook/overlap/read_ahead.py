"""Reads the files that a start will need into the page cache, in a helper process, while Python imports."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_CHUNK_BYTES = 16 << 20
_THREADS = 8
# A smaller file that the engine maps while it loads its weights is not worth reading ahead.
_WEIGHTS_BYTES = 16 << 20
_CGROUP = "/sys/fs/cgroup/"
# Each has a limit, and the use so far.
_CGROUP_FILES = (("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))


def module_files() -> list[str]:
    """The bytecode of the modules that this process has imported."""
    specs = (object.__getattribute__(module, "__dict__").get("__spec__") for module in _modules())
    return [path for spec in specs if isinstance(path := getattr(spec, "cached", None), str)]


def weight_files() -> list[str]:
    """The large files that this process has mapped now, less its libraries."""
    with open("/proc/self/maps", errors="surrogateescape") as file:
        mapped = re.findall(r"^(\w+)-(\w+) .*? (/(?!dev/|memfd:|SYSV).*)$", file.read(), re.MULTILINE)
    large = [path for begin, end, path in mapped if int(end, 16) - int(begin, 16) >= _WEIGHTS_BYTES]
    return [path for path in large if not re.search(r"\.so(\.|$)| \(deleted\)$", path)]


def begin(plan_file: str) -> subprocess.Popen[bytes]:
    """Starts the helper. It ends when it is done, and when its standard input is closed."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, plan_file],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def room(cgroup: str = _CGROUP) -> int:
    """Half of the memory that is free, within the container's limit. More could push out what was read before."""
    with open("/proc/meminfo") as file:
        free = [int(line.split()[1]) << 10 for line in file if line.startswith("MemAvailable:")]
    for limit, used in _CGROUP_FILES:
        with suppress(OSError, ValueError), open(cgroup + limit) as first, open(cgroup + used) as second:
            free.append(int(first.read()) - int(second.read()))
    return min(free) // 2


def chunks(paths: list[str], budget: int) -> Iterator[tuple[str, int]]:
    for path in dict.fromkeys(paths):
        with suppress(OSError):
            size = os.stat(path).st_size if os.path.isfile(path) else 0
            for offset in range(0, size, _CHUNK_BYTES):
                if (budget := budget - min(_CHUNK_BYTES, size - offset)) < 0:
                    return
                yield path, offset


def _modules() -> list[object]:
    return [module for module in list(sys.modules.values()) if isinstance(module, type(sys))]


def _read(path: str, offset: int, sink: int) -> None:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        end = min(offset + _CHUNK_BYTES, os.fstat(file.fileno()).st_size)
        with suppress(OSError):  # This fails unless the chunk's end is in the page cache already.
            if os.preadv(file.fileno(), [bytearray(1)], end - 1, os.RWF_NOWAIT):
                return
        while offset < end and (sent := os.sendfile(sink, file.fileno(), offset, end - offset)):
            offset += sent


def _main() -> None:
    os.nice(10)
    with open(sys.argv[1]) as file:
        paths = [path for process in json.load(file).values() for path in process.get("files", [])]
    sink, pool = os.open(os.devnull, os.O_WRONLY), ThreadPoolExecutor(_THREADS + 1)

    def end_with_the_input() -> None:
        os.read(0, 1)
        os._exit(0)

    pool.submit(end_with_the_input)
    for each in [pool.submit(_read, *chunk, sink) for chunk in chunks(paths, room())]:
        each.result()
    os._exit(0)


if __name__ == "__main__":
    _main()
