"""Records what a process of a server imports, so that a later start can import the same ahead of time."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from importlib import metadata
from typing import Any

from warmstart_hook.adapter import Engine
from warmstart_hook.identify import imports


class Recorder:
    """An import finder that finds nothing. It lists the main thread's outermost imports, in their order.

    The list ends where repeating it early could give another result: at a plugin, at code that is not installed, and
    at an import that reads a variable which the process has changed.
    """

    def __init__(self, engine: Engine, on_import: Callable[[], None]) -> None:
        self._engine = engine
        self._on_import = on_import
        self._modules = [engine.package]
        # The outermost import that was begun last.
        self._latest = engine.package
        self._is_open = True
        self._changed: set[str] = set()
        self._wrapped = ExitStack()
        self._wrap(type(os.environ), "__getitem__", self._on_read)
        self._wrap(type(os.environ), "__setitem__", self._on_write)
        self._wrap(type(os.environ), "__delitem__", self._on_write)
        self._wrap(metadata.EntryPoint, "load", self._on_plugin)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self._is_open and threading.current_thread() is threading.main_thread():
            self._on_import()
            if not self._is_importing():
                if self._modules[-1:] == [self._latest] and self._latest not in sys.modules:
                    self._modules.pop()  # It was only looked for.
                self._latest = name
                self._modules.append(name)

    def modules(self) -> list[str]:
        found = []
        for name in self._modules:
            if name in sys.modules:
                path = imports.attribute(sys.modules[name], "__file__") or ""
                is_installed = not path or imports.is_stdlib(path) or "-packages/" in path
                if not (is_installed or name.partition(".")[0] == self._engine.package):
                    break
                found.append(name)
        return found

    def close(self) -> None:
        self._is_open = False
        self._wrapped.close()

    def _is_importing(self) -> bool:
        spec = imports.attribute(sys.modules.get(self._latest), "__spec__")
        return bool(getattr(spec, "_initializing", False))

    def _on_read(self, environment: object, name: str) -> None:
        if name in self._changed and environment is os.environ and self._is_open and self._is_importing():
            self._is_open = False
            self._modules.pop()

    def _on_write(self, environment: object, name: str, value: str | None = None) -> None:
        if environment is os.environ and not self._is_importing() and os.environ.get(name) != value:
            self._changed.update([] if name.startswith("WARMSTART_") else [name])

    def _on_plugin(self, point: Any) -> None:
        if not self._is_importing() and point.value.replace(":", ".").partition(".")[0] != self._engine.package:
            self._is_open = False

    def _wrap(self, owner: Any, name: str, action: Callable[..., None]) -> None:
        original = getattr(owner, name)
        imports.before(owner, name, action)
        ours = getattr(owner, name)

        def unwrap() -> None:
            if getattr(owner, name) is ours:  # Otherwise another's wrapper calls it.
                setattr(owner, name, original)

        self._wrapped.callback(unwrap)
