"""The interface between the hook and an inference engine. Nothing outside `engines/` knows a particular engine.

An engine is a folder in `engines/` whose `adapter.py` defines `ENGINE`, an `Engine`. Its patches then:

1. Make a `patching.worker.PatchedWorker` in each worker process, before anything compiles.
2. Tell its `start` when the weights are loaded, of each step of the warm-up, and of the warm-up's end.
3. In a server, call `patching.patches.announce_server` at its launch. Before its port opens, await `check.gate.probe`
   with a `check.dialect.Dialect`, which words the probe's requests.

`api.py` takes the same steps for a program that calls the hook itself, and so needs no patches.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from importlib import import_module

# Every Python process in the pod imports this module, and importing `typing` would slow each of them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from types import ModuleType

    from warmstart_hook.cache.family import Family
    from warmstart_hook.messages import EngineInfo, SkipReason


class Engine(ABC):
    """What the hook must know about an engine before that is imported. Its module must be as cheap as this one."""

    # The top-level package. Entry points in groups that are named after it are its plugins.
    package: str
    # As messages spell it.
    name: str
    # Each function or class to patch, with the subpackages or modules in which to look for it.
    patch_points: Mapping[str, tuple[str, ...]]
    # The engine's own caches. Those of compilers and kernel libraries are in `cache/families.py`.
    families: tuple[Family, ...] = ()
    # Its own variables from which it sets a library's, each with that library's. Both get the same folder.
    aliases: Mapping[str, str] = {}
    # Patterns for the names of files that must never leave the pod.
    private_names: tuple[str, ...] = ()
    # Subpackages in which an exception is a compile failure.
    compiler_packages: tuple[str, ...] = ()
    # A regular expression for the program or module of its own server. `warmstart run` may start that a second time.
    server_command = "(?!)"
    # The same for its command that fills its own cache ahead of a start.
    precompile_command = "(?!)"
    # Patterns for variables that its server sets for a child: those whose values may be stored, and those that differ
    # in each launch and that no import reads.
    child_settings: tuple[str, ...] = ()
    late_variables: tuple[str, ...] = ()
    # Variables that name a folder which each launch makes anew. An import may only ask whether they are set.
    late_folders: tuple[str, ...] = ()

    def can_be_followed(self) -> bool:
        """False for a release that lacks a patch point. Importing it then changes nothing, for any engine."""
        return True

    def check_launch(self) -> None:  # noqa: B027
        """Raises SkipError if the environment rules out a shared cache. The engine has yet to run."""

    def default_folders(self) -> dict[str, str]:
        """Where it keeps the caches whose variables the user has not set, by variable."""
        return {}

    def is_baked(self, family: Family) -> bool:
        """Whether users fill that cache ahead of time, so that the engine does better with a copy in its image."""
        return family.torch_compile

    def set_cache_variables(self) -> None:  # noqa: B027
        """Sets again those that it sets as it is imported. The hook calls this once it has withdrawn its own."""

    @abstractmethod
    def patch(self, root: str, module: ModuleType) -> None:
        """Patches a module that has a patch point, once it is imported. `root` is the shared folder."""


class EngineWorker(ABC):
    """What the hook asks one worker process of an engine: the first three methods at once, the rest after warm-up."""

    # Top-level packages that the engine fills, as it starts, with copies of code that `key_factors` measures.
    copied_packages: tuple[str, ...] = ()

    @abstractmethod
    def key_factors(self, root: str) -> dict[str, str]:
        """Those of `identify.machine.measure`, and all settings that shape the compiled code. May raise SkipError."""

    @abstractmethod
    def info(self) -> EngineInfo:
        """Describes the engine for the agent and the probe. May raise SkipError."""

    def data_parallel_rank(self) -> int:
        return 0

    @abstractmethod
    def graph_counts(self) -> tuple[int, int]:
        """How many graphs were loaded, and how many compiled, that torch's own counters do not show."""

    def uncacheable_graphs(self) -> int:
        """How many graphs Inductor lowers at each of its starts, whatever is cached. Only their kernels count."""
        return 0

    @abstractmethod
    def weights_digest(self) -> str:
        """Returns a digest of the weights, or an empty string. Only starts with the same one are compared."""

    def graphs_seconds(self) -> float:
        """How much of the warm-up went to compiling or loading graphs. 0 leaves that to torch's own timers."""
        return 0.0

    def reached(self) -> list[str]:
        """The patch points that this worker has passed."""
        return []


class SkipError(Exception):
    """warmstart cannot cache this start, so the engine runs untouched and the start is reported as skipped.

    `detail` is stored, so it must not quote an error or a setting.
    """

    def __init__(self, reason: SkipReason, detail: str = "") -> None:
        super().__init__(detail)
        self.reason: SkipReason = reason


_engines: list[Engine] = []


def engines() -> list[Engine]:
    """One for each folder in `engines/` that has an `adapter.py`."""
    if not _engines:
        top = os.path.join(os.path.dirname(__file__), "engines")
        names = [name for name in sorted(os.listdir(top)) if os.path.isfile(os.path.join(top, name, "adapter.py"))]
        _engines[:] = [import_module(f"warmstart_hook.engines.{name}.adapter").ENGINE for name in names]
    return _engines


def engine_of(package: str) -> Engine:
    return next(each for each in engines() if each.package == package)


def is_engines_server(line: Sequence[str]) -> bool:
    """Whether the command is an engine's own server, which does no work before its start has passed."""
    return any(is_command(each.server_command, line) for each in engines())


def is_command(pattern: str, line: Sequence[str]) -> bool:
    import re

    return bool(re.match(rf"(python[\d.]* (-\w )*)?({pattern})( |$)", " ".join(map(os.path.basename, line))))
