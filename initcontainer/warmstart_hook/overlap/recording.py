"""Records what a spawned child imports while it unpickles its work, so that a spare can import the same.

The child has run none of its own code by then. So no variable that it sets, no device that it picks and no plugin that
it loads can have shaped these imports.
"""

from __future__ import annotations

import sys
import threading

from warmstart_hook.identify import imports


class Recorder:
    """An import finder that finds nothing. It lists the main thread's outermost imports, in their order."""

    def __init__(self, package: str) -> None:
        """Make it as the engine's package is imported."""
        self._package = package
        self._modules = [package]
        self._is_open = True
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self._is_open and threading.current_thread() is threading.main_thread():
            latest = sys.modules.get(self._modules[-1])
            if latest is None:  # It was only looked for.
                self._modules[-1] = name
            elif not getattr(imports.attribute(latest, "__spec__"), "_initializing", False):
                self._modules.append(name)

    def close(self) -> list[str]:
        """Returns the modules, up to the first that is the user's own and not installed."""
        self._is_open, found = False, []
        for name in (name for name in self._modules if name in sys.modules):
            path = imports.attribute(sys.modules[name], "__file__") or ""
            is_installed = not path or imports.is_stdlib(path) or "-packages/" in path
            if not (is_installed or name.partition(".")[0] == self._package):
                break
            found.append(name)
        return found
