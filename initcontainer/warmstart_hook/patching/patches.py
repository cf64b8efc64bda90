"""Applies an engine's patches, and has the kinds of patch that each engine needs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from warmstart_hook import adapter, launching, layout, start
from warmstart_hook.adapter import SkipError
from warmstart_hook.launching import warn_on_error
from warmstart_hook.shared_dir import SharedDir

# It is given the shared folder, and the module that defines its patch point.
Patch = Callable[[str, Any], None]

# The patch points that this process has met, and so need not look for.
applied: set[str] = set()


def apply(root: str, module: Any, patches: Mapping[str, Patch]) -> None:
    for name, patch in patches.items():
        if getattr(vars(module).get(name), "__module__", None) == module.__name__:
            applied.add(name)
            patch(root, module)


def preceded(function: Callable[..., Any], action: Callable[..., None]) -> Callable[..., Any]:
    """Returns the function with `action` before it. Both get the same arguments."""

    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        with warn_on_error(f"handle the call of {function.__name__}"):
            action(*arguments, **options)
        return function(*arguments, **options)

    return wrapper


def call_before(name: str, action: Callable[..., None]) -> Patch:
    """A patch that calls `action` with the shared folder and a function's own arguments, before the function."""
    return lambda root, module: setattr(module, name, preceded(getattr(module, name), functools.partial(action, root)))


def announce_server(root: str, point: str) -> None:
    """Tells the agent that a probe will come, and which patch point has shown that."""
    launching.announce_server(root)
    SharedDir(root).write(layout.REACHED + point, b"")


@functools.cache
def skip(root: str, package: str, lacked: str) -> None:
    """Gives an engine whose workers cannot be followed its own folders back, and reports that once."""
    with launching.skip_on_error():
        start.Worker(root, SkipError("unknown-engine", f"{release(package)} has no {lacked}"))


def release(package: str) -> str:
    version = getattr(sys.modules[package], "__version__", "of an unknown version")
    return f"{adapter.engine_of(package).name} {str(version)[:60]}"
