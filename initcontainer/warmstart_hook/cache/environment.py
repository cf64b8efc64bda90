"""Points each library's cache variable into the shared folder, and undoes that."""

from __future__ import annotations

import os

from warmstart_hook.cache.families import SWITCHES, VARIABLES

_MOVED = "WARMSTART_MOVED"
_WAS = "WARMSTART_WAS_"
_CHANGED = (*VARIABLES, *SWITCHES)


def redirect_once(tree: str) -> None:
    """Does nothing in a child process, since the engine may have changed the variables for it."""
    if os.environ.get(_MOVED) != tree:
        os.environ[_MOVED] = tree
        os.environ.update({_WAS + name: os.environ[name] for name in _CHANGED if name in os.environ})
        redirect(tree)


def redirect(tree: str) -> None:
    for name, folder in VARIABLES.items():
        os.environ[name] = os.path.join(tree, folder)
    for name in SWITCHES:
        os.environ.setdefault(name, "1")


def own_variables() -> list[str]:
    """The variables that are set because of warmstart."""
    switches = [name for name in SWITCHES if original(name) is None and os.environ.get(name) == "1"]
    return [*VARIABLES, *switches, *(name for name in os.environ if name.startswith("WARMSTART_"))]


def original(name: str) -> str | None:
    return os.environ.get(_WAS + name)


def restore() -> None:
    """Gives the variables their original values, for a start that warmstart skips."""
    for name in _CHANGED:
        value = original(name)
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
