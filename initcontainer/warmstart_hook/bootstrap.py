"""Runs as every Python process in the container starts, exec probes included, so it must import very little."""

from __future__ import annotations

import os
import sys
from importlib.machinery import FileFinder, SourceFileLoader

from warmstart_hook import adapter, layout
from warmstart_hook.identify import imports
from warmstart_hook.process import warn
from warmstart_hook.restore import bytecode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


_HERE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def enter(name: str) -> None:
    """Installs the hook from a module of ours that has another's name, and then imports that other module."""
    install()
    sys.path_importer_cache[_HERE] = _OnlyTheHook(_HERE, (SourceFileLoader, [".py"]))
    ours = sys.modules.pop(name)
    try:
        __import__(name)
    except ModuleNotFoundError as error:
        if name != "sitecustomize" or error.name != name:
            raise
    finally:
        if name == "sitecustomize":
            sys.modules.setdefault(name, ours)


def install() -> None:
    """Installs the import hooks, once."""
    root = os.environ.get(layout.ROOT_VARIABLE)
    if not root or any(type(finder).__module__ == __name__ for finder in sys.meta_path):
        return
    try:
        _restore_pythonpath(root, _HERE)
        if os.path.isdir(root) and os.statvfs(root).f_flag & os.ST_NOEXEC:
            del os.environ[layout.ROOT_VARIABLE]  # No kernel could be loaded from there. The agent reports it.
        elif os.access(root, os.W_OK):
            bytecode.install(root)
            imports.install()
            sys.meta_path[:0] = [_PatchingFinder(root, engine) for engine in adapter.engines()]
    except Exception as error:
        warn(f"could not set up the hook, so this process runs without a shared cache: {error!r}")


def _restore_pythonpath(root: str, here: str) -> None:
    """Setting PYTHONPATH in a pod hides the image's own. This puts it back, right behind the hook's folder."""
    hidden = os.environ.get(layout.PYTHONPATH_VARIABLE)
    if hidden is None:
        try:
            with open(os.path.join(root, layout.PYTHONPATH), encoding="utf-8", errors="surrogateescape") as file:
                hidden = file.read()
        except FileNotFoundError:
            return
    current = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    missing = [entry for entry in hidden.split(os.pathsep) if entry not in current] if hidden else []
    if missing and here in current:
        at = current.index(here) + 1
        os.environ["PYTHONPATH"] = os.pathsep.join(current[:at] + missing + current[at:])
        at = sys.path.index(here) + 1
        sys.path[at:at] = [os.path.abspath(entry) for entry in missing]


class _OnlyTheHook(FileFinder):
    """Once the hook is installed, its folder no longer hides the image's `sitecustomize`, or an engine's package."""

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        return super().find_spec(fullname, target) if fullname == __package__ else None


class _PatchingFinder:
    """An import finder that leaves the finding to the others, and wraps the loaders of one engine's modules."""

    def __init__(self, root: str, engine: adapter.Engine) -> None:
        self._root = root
        self._engine = engine
        subpackages = {name for names in engine.patch_points.values() for name in names}
        self._prefixes = tuple(f"{engine.package}.{name}." for name in subpackages)
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._finding or (name != self._engine.package and not f"{name}.".startswith(self._prefixes)):
            return None
        self._finding.add(name)  # A tracer's finder also asks all the others, this one included.
        try:
            return self._ask_others(name, path, target)
        finally:
            self._finding.discard(name)

    def _ask_others(self, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if finder is not self and hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    loader: Any = _PatchingLoader(spec.loader, self._root, self._engine)
                    spec.loader = loader
                return spec
        return None


class _PatchingLoader:
    """Runs a module with its own loader, and then has the engine's adapter patch it."""

    def __init__(self, loader: Any, root: str, engine: adapter.Engine) -> None:
        self._loader = loader
        self._root = root
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        if module.__name__ == self._engine.package:
            self._call(self._launch, module)
        self._loader.exec_module(module)
        if not self._engine.patch_points.keys().isdisjoint(vars(module)):
            self._call(self._engine.patch, module)

    def _call(self, function: Callable[[str, ModuleType], None], module: ModuleType) -> None:
        try:
            function(self._root, module)
        except Exception as error:
            warn(f"could not patch {module.__name__}, so it runs unchanged: {error!r}")

    def _launch(self, root: str, _: ModuleType) -> None:
        from warmstart_hook import launching
        from warmstart_hook.overlap import launch

        if not self._engine.can_be_followed():
            return
        with launching.skip_on_error():
            launching.launch(root, self._engine)
        with launching.warn_on_error("overlap the start"):
            launch.begin(root, self._engine)
