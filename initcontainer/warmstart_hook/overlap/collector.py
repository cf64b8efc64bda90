"""Pauses Python's garbage collector while a process imports, since nearly all that an import makes stays in use."""

from __future__ import annotations

import gc

# Allocations between collections. A threshold, unlike `gc.disable`, bounds the garbage whatever happens.
_PAUSED = 5_000_000
_usual: list[int] = []


def pause() -> None:
    if not _usual:
        _usual[:] = gc.get_threshold()
        gc.set_threshold(_PAUSED)


def resume(*, has_time: bool) -> None:
    """Ends the pause, and exempts the imported objects from later collections. With time, it collects first."""
    usual, _usual[:] = _usual.copy(), []
    if usual:
        if has_time:
            gc.collect()
        gc.freeze()
        if gc.get_threshold()[0] == _PAUSED:  # Otherwise the engine has set its own.
            gc.set_threshold(usual[0])
