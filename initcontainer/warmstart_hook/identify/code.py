"""The factors for all the code that an engine loads or compiles from.

`code.*` is what a worker has loaded when it asks for its cache. `lazy_code.*` is what cold starts with the same factors
have loaded after that: the registry keeps the list of those inputs, and each start measures them in its own image.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import TypedDict

from warmstart_hook import layout
from warmstart_hook.identify import distributions, imports, native_code, prehash
from warmstart_hook.identify.digests import Digests

_HOOK = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_SCRIPT_GROUPS = ("console_scripts", "gui_scripts")


class Baseline(TypedDict):
    """What a start's first worker had when it asked for a cache. Lazy code is measured against it in every worker."""

    launched_at: float
    search_path: list[str]
    # The packages and files that `code.*` covers.
    paths: list[str]
    # Top-level packages that only hold copies of code which the engine's adapter measures at its source.
    copies: list[str]


def baseline(root: str, launched_at: float, copies: Collection[str] = ()) -> Baseline:
    search = prehash.search_path(root)
    found = Baseline(launched_at=launched_at, search_path=search, paths=[], copies=list(copies))
    native_code.note_libraries(search)
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in ("__main__", "__mp_main__"):  # Some are loaded by means of their own.
            for path in prehash.locations(imports.attribute(module, "__spec__")):
                imports.note(path)
    inputs = [item for item in imports.noted.copy() if item not in sys.modules]
    script = imports.attribute(sys.modules.get("__main__"), "__file__")
    found["paths"] = Resolver(root, found).paths([*inputs, *([os.path.abspath(script)] if script else [])])
    return found


def loaded_factors(found: Baseline, digests: Digests) -> dict[str, str]:
    """The `code.*` factors. Where a package lies does not count."""
    values = {"(stdlib)": [digests.of(imports.STDLIB)], **_without_a_file(found, digests)}
    script = os.path.abspath(imports.attribute(sys.modules.get("__main__"), "__file__") or "")
    for path in found["paths"]:
        name = "__main__" if path == script else "(generated)" if _is_generated(path, found) else _name(path)
        values.setdefault(name, []).append(digests.of(path))
    return {f"code.{name}": _joined(each) for name, each in values.items() if each}


def plugin_variables(found: Baseline, digests: Digests, engines: Collection[str]) -> set[str]:
    """The environment variables that the source of a loaded plugin names, and so may read."""
    plugins = {
        point.partition("=")[2].partition(":")[0].partition(".")[0]
        for entry in found["search_path"]
        for group, points in digests.index(entry)["entry_points"].items()
        for point in points
        if group.partition(".")[0] in engines
    }.difference(engines)
    return {name for path in found["paths"] if _name(path) in plugins for name in digests.variables(path)}


def lazy_inputs(root: str, found: Baseline, log: bytes, digests: Digests) -> list[str]:
    """All that the start has looked for, loaded or compiled from, beyond its baseline. `log` is from `imports`."""
    logged = {os.fsdecode(item) for item in log.split(b"\0")[:-1]}
    searched = [
        imports.SEARCHED + folder
        for folder in _searched(logged)
        if not (folder in found["search_path"] or _is_within(folder, [root]) or _holds_generated(folder, found))
    ]
    resolver = Resolver(root, found, searched)
    logged |= native_code.ninja_inputs(os.path.join(root, layout.CACHE))
    # What PYTHONPATH lays over the image is there to be used, perhaps by a tool that the hook cannot see.
    for entry in set(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))) & {
        *found["search_path"]
    }:
        logged.update(filter(str.isidentifier, map(_name, digests.index(entry)["owners"])))
    located = {name: resolver.locate(name) for name in logged if name.isidentifier()}
    names = [name for name, paths in located.items() if not (paths and all(map(resolver.is_counted, paths)))]
    names = [name for name in names if name not in sys.builtin_module_names]
    by_name = {path for name in names for path in located[name]}
    paths = resolver.paths([*by_name, *(item for item in logged if item.startswith("/"))])
    files = [path for path in paths if path not in by_name and not _is_generated(path, found)]
    return sorted([*names, *files, *searched, *(item for item in logged if item.startswith(imports.ENTRY_POINTS))])


def lazy_factors(paths: list[str], inputs: Collection[str], found: Baseline, digests: Digests) -> dict[str, str]:
    """The `lazy_code.*` factors. `paths` are where the inputs lie, and one that this image lacks gives no factor."""
    values: dict[str, list[str]] = {}
    for path in paths:
        if path in inputs and os.path.isfile(path):  # A build reads hundreds of headers, so a folder's count as one.
            name, value = os.path.dirname(path) + "/", f"{os.path.basename(path)} {digests.of_file(path)}"
            values.setdefault(name, []).extend(_modules_beside(path))
        else:
            name, value = _name(path), digests.of(path)
        values.setdefault(name, []).append(value)
    for item in (item for item in inputs if item.startswith(imports.ENTRY_POINTS)):
        points = {
            point
            for entry in found["search_path"]
            for group, each in digests.index(entry)["entry_points"].items()
            if item == imports.ENTRY_POINTS + group or (item == native_code.ALL_GROUPS and group not in _SCRIPT_GROUPS)
            for point in each
        }
        values[item] = [_digest(points)] if points else []
    return {f"lazy_code.{name[-240:]}": _joined(each) for name, each in values.items() if each}


def rewritten(paths: list[str], found: Baseline, digests: Digests, kernels_since: float | None) -> dict[str, str]:
    """A factor that never repeats for each path that changed during the start, since either version may be loaded.

    A start that took over an unfinished one's kernels counts from that one's launch.
    """
    changed = [path for path in paths if digests.written_at(path) >= found["launched_at"]]
    changed += [path for path in paths if kernels_since and digests.changed_at(path) >= kernels_since]
    return {f"lazy_code.{_name(path)}": f"written during the start at {found['launched_at']}" for path in changed}


def engine_dependencies(found: Baseline, digests: Digests, engines: Collection[str]) -> set[str]:
    """The paths of the standard library, of torch and the engine, and of all that those two require."""
    packages, indexes = (*engines, "torch"), {entry: digests.index(entry) for entry in found["search_path"]}
    own = (path for path in found["paths"] if os.path.basename(path) in packages)
    return {imports.STDLIB, *own, *distributions.dependencies(indexes, packages)}


class Resolver:
    """Finds inputs on the baseline's path, and in the folders that `inputs` name as searched later."""

    def __init__(self, root: str, found: Baseline, inputs: Iterable[str] = ()) -> None:
        # Python's finder would look at every folder for every name. An entry that lists nothing may be a zip file.
        self._search = _names_by_folder(found["search_path"])
        self._later = _names_by_folder(_searched(inputs))
        self._copies = found["copies"]
        self._fallbacks = list(itertools.dropwhile(lambda finder: finder is not PathFinder, sys.meta_path))[1:]
        self._counted = {root, _HOOK, *found["paths"]}

    def paths(self, inputs: Iterable[str]) -> list[str]:
        """Returns where the inputs lie, without paths that count already, or lie within another."""
        named = {path for item in inputs for path in (self.locate(item) if item.isidentifier() else [item])}
        new = (_existing(path) for path in named if not self.is_counted(path))
        found = {path for path in new if path and not self.is_counted(path)}
        return sorted(path for path in found if not _is_within(os.path.dirname(path), found))

    def locate(self, name: str) -> list[str]:
        """Finds a module's files, also through the finders that Python falls back on, as for an editable install."""
        spec = PathFinder.find_spec(
            name, [entry for entry, names in self._search.items() if name in names or not names]
        )
        for finder in self._fallbacks:
            with suppress(Exception):
                spec = spec or finder.find_spec(name, None)
        later = (PathFinder.find_spec(name, [entry]) for entry, names in self._later.items() if name in names)
        return [path for each in (spec, *later) for path in prehash.locations(each) if _is_package(path, each)]

    def is_counted(self, path: str) -> bool:
        return imports.is_stdlib(path) or _is_within(path, self._counted) or os.path.basename(path) in self._copies


def _without_a_file(found: Baseline, digests: Digests) -> dict[str, list[str]]:
    """The code of .pth files and of `python -c`. A process that multiprocessing spawns has a command of its own."""
    startup = [line for entry in found["search_path"] for line in digests.index(entry)["startup_code"]]
    line = getattr(sys, "orig_argv", [])
    has_command = sys.argv[:1] == ["-c"] and not prehash.is_spawned()
    command = line[-len(sys.argv) :][:1] if has_command else []
    return {"(pth files)": [_digest(startup)] if startup else [], "__main__": [_digest(command)] if command else []}


def _names_by_folder(folders: Iterable[str]) -> dict[str, set[str]]:
    return {folder: set(map(_name, distributions.names_in(folder))) for folder in folders}


def _searched(inputs: Iterable[str]) -> list[str]:
    return [item[len(imports.SEARCHED) :] for item in inputs if item.startswith(imports.SEARCHED)]


def _is_package(path: str, spec: ModuleSpec | None) -> bool:
    """Whether the folder holds code.

    To Python any folder is a namespace package, even a tool's output. One that code is loaded from is noted then.
    """
    return bool(spec and spec.origin) or os.path.dirname(path).endswith("-packages")


def _modules_beside(path: str) -> list[str]:
    """A program that loads a module by its path may load all in that folder."""
    folder = os.path.dirname(path)
    names = distributions.names_in(folder) if path.endswith(".py") and folder not in _temporary_folders() else []
    return [name for name in names if name.endswith(".py")]


def _existing(path: str) -> str:
    """The path, or the zip file that it lies in. Empty if there is neither."""
    if not path.startswith("/") or os.path.exists(path):
        return path if path.startswith("/") else ""
    above = _existing(os.path.dirname(path))
    return above if os.path.isfile(above) else ""


def _is_within(path: str, folders: Collection[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


def _is_generated(path: str, found: Baseline) -> bool:
    """Whether this launch wrote it as a temporary file, whose name may be random. Inductor reuses its own."""
    if not (_is_within(path, _temporary_folders()) and os.path.isfile(path)):
        return False
    return "/torchinductor_" in path or os.stat(path).st_mtime >= found["launched_at"]


def _holds_generated(folder: str, found: Baseline) -> bool:
    return any(_is_generated(f"{folder}/{name}", found) for name in distributions.names_in(folder))


def _temporary_folders() -> tuple[str, str]:
    """Lists the folders for temporary files. `tempfile` would raise where none is writable."""
    return os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), "/tmp"


def _name(path: str) -> str:
    name = os.path.basename(path)
    return name.partition(".")[0] or name


def _joined(values: list[str]) -> str:
    return values[0] if len(values) == 1 and len(values[0]) < 200 else _digest(values)


def _digest(values: Iterable[str]) -> str:
    return hashlib.sha256(ascii(sorted(values)).encode()).hexdigest()[:32]
