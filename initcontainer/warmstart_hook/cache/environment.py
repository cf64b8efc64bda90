"""Points each library's cache variable into the shared folder. Child processes inherit that."""

from __future__ import annotations

import os
import sys

from warmstart_hook import adapter
from warmstart_hook.cache.families import SWITCHES, VARIABLES

# Holds the shared folder, once the variables' original values are saved behind the prefix below.
_MOVED = "WARMSTART_MOVED"
_WAS = "WARMSTART_WAS_"
_CHANGED = (*VARIABLES, *SWITCHES)


def is_redirected(root: str) -> bool:
    """Whether this process, or one that it descends from, has called `redirect`."""
    return os.environ.get(_MOVED) == root


def redirect(root: str, tree: str) -> None:
    """Points every cache variable into `tree`, a folder within the shared one."""
    if not is_redirected(root):
        os.environ.update({_WAS + name: os.environ[name] for name in _CHANGED if name in os.environ})
        os.environ[_MOVED] = root
    for name, folder in VARIABLES.items():
        os.environ[name] = os.path.join(root, tree, folder)
    for name in SWITCHES:
        os.environ.setdefault(name, "1")


def own_variables() -> list[str]:
    """The variables that are set because of warmstart."""
    switches = [name for name in SWITCHES if original(name) is None and os.environ.get(name) == "1"]
    return [*VARIABLES, *switches, *(name for name in os.environ if name.startswith("WARMSTART_"))]


def original(name: str) -> str | None:
    """The value that a variable would have without warmstart."""
    return os.environ.get(_WAS + name if _MOVED in os.environ else name)


def plain_folder(name: str) -> str | None:
    """Where a variable's cache would lie without warmstart, if the user or an imported engine chooses that."""
    for engine in _imported_engines():
        own = next((alias for alias, each in engine.aliases.items() if each == name), name)
        if folder := original(own) or engine.default_folders().get(own):
            return folder
    return original(name)


def restore() -> None:
    """Undoes `redirect`, for a start that turns out to be skipped."""
    for name in _CHANGED:
        value = original(name)
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    for engine in _imported_engines():
        engine.set_cache_variables()


def _imported_engines() -> list[adapter.Engine]:
    return [engine for engine in adapter.engines() if engine.package in sys.modules]
