"""Finds what this process loaded and compiled. New files in the shared cache are found by the agent instead."""

from __future__ import annotations

import functools
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from warmstart_hook.cache import families

_COMPILER = re.compile(r"(.*-)?(nvcc|ptxas|hipcc|gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(-\w+)?")
OUTPUT_FLAGS = ("-o", "--output-file")
# With these arguments a compiler only processes headers. Inductor runs that even to load an existing kernel.
_NO_KERNEL = frozenset({"-E", "c++-header"})
_MAX_FILES = 20_000


def graphs() -> tuple[int, int]:
    """How many graphs torch found in its caches, and how many Inductor compiled."""
    utils = sys.modules.get("torch._dynamo.utils")
    counters = getattr(utils, "counters", {})
    inductor, autograd = counters.get("inductor", {}), counters.get("aot_autograd", {})
    found = max(inductor.get("fxgraph_cache_hit", 0), autograd.get("autograd_cache_hit", 0))
    # A graph that bypasses the graph cache is not counted as a miss, so lowerings are counted too.
    lowered = len(getattr(utils, "compilation_time_metrics", {}).get("GraphLowering.run", ()))
    return found, max(inductor.get("fxgraph_cache_miss", 0), lowered)


def bypassed_graphs() -> int:
    """How many graphs torch has refused to keep in its cache."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("inductor", {}).get("fxgraph_cache_bypass", 0))


def seconds() -> float:
    """How long torch.compile has taken in this process."""
    metrics = getattr(sys.modules.get("torch._dynamo.utils"), "compilation_time_metrics", {})
    return float(sum(metrics.get("_compile.compile_inner", ())))


def words(args: Any) -> list[str]:
    """Splits a command, in any form that `subprocess` takes, into its words."""
    return args.split() if isinstance(args, str) else list(map(os.fsdecode, args))


def is_compiler(command: list[str]) -> bool:
    return bool(_COMPILER.fullmatch(os.path.basename(command[0])))


class UnsharedKernelWatch:
    """Notices kernels that are compiled outside the shared families, from now until `end`."""

    def __init__(self, cache: str, since: float) -> None:
        self._cache = os.path.realpath(cache)
        self._since = since
        self._compilers: set[str] = set()
        self._original: Callable[..., None] = subprocess.Popen.__init__
        self._watching = True

        @functools.wraps(self._original)
        def launch(process: Any, args: Any, *more: Any, **options: Any) -> None:
            if self._watching:
                with suppress(Exception):
                    self._note(words(args))
            self._original(process, args, *more, **options)

        self._launch = launch
        subprocess.Popen.__init__ = launch  # type: ignore[method-assign, assignment]

    def end(self) -> list[str]:
        """Stops watching, and returns a phrase for the user about each finding."""
        self._watching = False
        if subprocess.Popen.__init__ is self._launch:  # Another wrapper may have been put around ours.
            subprocess.Popen.__init__ = self._original  # type: ignore[method-assign]
        moved = {os.path.realpath(os.environ[name]): name for name in families.VARIABLES if os.environ.get(name)}
        moved = {folder: name for folder, name in moved.items() if not self._is_shared(folder)}
        found = [
            f"kernels in {folder}, where the engine moved {name}"
            for folder, name in moved.items()
            if any(map(self._is_new, _files(folder)))
        ]
        known = (self._cache + os.sep, *(folder + os.sep for folder in moved))
        loaded = {os.path.dirname(path) for path in libraries() if not path.startswith(known) and self._is_new(path)}
        found += [f"a library in {folder}, which is not shared" for folder in sorted(loaded)]
        return [*found, *sorted(self._compilers)]

    def _note(self, command: list[str]) -> None:
        program = os.path.basename(command[0])
        outputs = [after for flag, after in zip(command, command[1:]) if flag in OUTPUT_FLAGS]
        if outputs and is_compiler(command) and _NO_KERNEL.isdisjoint(command):
            folder = os.path.dirname(os.path.realpath(outputs[0]))
            if outputs[0] != os.devnull and not folder.startswith(self._cache + os.sep):
                self._compilers.add(f"the output of {program} in {folder}")

    def _is_shared(self, folder: str) -> bool:
        within = os.path.relpath(folder, self._cache)
        return within in families.VARIABLES.values() or families.family_of(within + "/") is not None

    def _is_new(self, path: str) -> bool:
        """Whether the file was written since the launch.

        Both times must be new: a copied file can have any mtime, and a new hard link changes an old file's ctime.
        """
        try:
            info = os.lstat(path)
        except OSError:
            return False
        return min(info.st_mtime, info.st_ctime) >= self._since


def _files(top: str) -> Iterable[str]:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    return (path for path in itertools.islice(paths, _MAX_FILES) if not path.endswith((".lock", ".log")))


def libraries() -> set[str]:
    with open("/proc/self/maps", errors="replace", buffering=1 << 20) as maps:
        paths = {line[line.find("/") :] for line in maps.read().split("\n") if ".so" in line}
    return {path for path in paths if path.endswith(".so") or ".so." in path}
