"""What runs as any Python process starts, exec probes included. So it does little, and imports less."""

from __future__ import annotations

import os
import sys

from warmstart_hook import layout
from warmstart_hook.cache import environment
from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.process import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def bootstrap() -> None:
    here = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    root = os.environ.get(layout.ROOT_VARIABLE)
    try:
        if root:
            _restore_pythonpath(root, here)
            if os.access(root, os.W_OK):
                environment.redirect_once(os.path.join(root, layout.CACHE))
                sys.meta_path.insert(0, _Watcher(root))
    except Exception as error:
        warn(f"the hook is off: {error!r}")
    _run_next_sitecustomize(here)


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


def _run_next_sitecustomize(here: str) -> None:
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


class _Watcher:
    """An import finder that finds nothing itself, and has a module with a patch point patched once it has run."""

    def __init__(self, root: str) -> None:
        self._root = root

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "vllm" and not name.startswith(patch_points.MODULE_PREFIXES):
            return None
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if finder is not self and hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    loader: Any = _Loader(spec.loader, self._root)
                    spec.loader = loader
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, root: str) -> None:
        self._loader = loader
        self._root = root

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        if module.__name__ == "vllm":
            self._call("before_vllm", module)
        self._loader.exec_module(module)
        if not patch_points.POINTS.keys().isdisjoint(vars(module)):
            self._call("patch", module)

    def _call(self, function: str, module: Any) -> None:
        try:
            from warmstart_hook.engines.vllm import patches

            getattr(patches, function)(self._root, module)
        except Exception as error:
            warn(f"{module.__name__} is left untouched: {error!r}")
