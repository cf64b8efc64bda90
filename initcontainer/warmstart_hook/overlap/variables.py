"""Predicts and compares the environment that a server gives to a child process."""

from __future__ import annotations

import ctypes
import itertools
import os
import re

from warmstart_hook.adapter import Engine
from warmstart_hook.identify.flattening import matcher

# Ours, and the one by which an OpenMP library notes that a process has loaded it.
_NOT_READ_AT_IMPORT = ("WARMSTART_*", "__KMP_REGISTERED_LIB_*")
# Settings of libraries, whose values are never secret.
_SETTINGS = ("OMP_*", "KMP_*", "GOMP_*", "CUDA_MODULE_LOADING", "PYTORCH_*ALLOC_CONF", "QT_QPA_*", "*_LOG_LEVEL")
# What a spare has for a folder that each launch makes anew. An import that uses it fails.
_NO_FOLDER = "/dev/null/folder"
_PLAIN = re.compile(r"\d{0,4}|true|false", re.IGNORECASE)


def current() -> dict[str, str]:
    """Returns what a child would inherit. That includes what C libraries have set, which `os.environ` lacks."""
    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    entries = itertools.takewhile(bool, map(table.__getitem__, itertools.count()))
    return {name: value for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries)}


def changes(before: dict[str, str], after: dict[str, str]) -> dict[str, str | None]:
    """Returns each variable that differs, with its new value or None."""
    return {name: after.get(name) for name in sorted({*before, *after}) if before.get(name) != after.get(name)}


def applied(environment: dict[str, str], changed: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**environment, **changed}.items() if value is not None}


def may_change(engine: Engine, name: str) -> bool:
    """Whether a process that has done its imports can still be given this variable."""
    return bool(matcher([*_NOT_READ_AT_IMPORT, *engine.late_variables]).match(name))


def obstacles(engine: Engine, spares: dict[str, str], changed: dict[str, str | None]) -> list[str]:
    """Returns those of the changes from a spare's environment that come too late for it."""
    folders = [name for name in engine.late_folders if spares.get(name) and changed.get(name)]
    return [name for name in changed if not (may_change(engine, name) or name in folders)]


def predictable(engine: Engine, before: dict[str, str], changed: dict[str, str | None]) -> dict[str, str | None]:
    """Returns the changes that may be stored and repeated: switches, small numbers, settings and existing paths."""
    is_setting = matcher([*_SETTINGS, *engine.child_settings]).match

    def is_harmless(name: str, value: str) -> bool:
        known = before.get(name, "").split(":")
        are_paths = all(part in ("", *known) or _is_local_path(part) for part in value.split(":"))
        return bool(are_paths or is_setting(name) or _PLAIN.fullmatch(value))

    return {
        name: _NO_FOLDER if value and name in engine.late_folders else value
        for name, value in changed.items()
        if name in engine.late_folders or not (may_change(engine, name) or (value and not is_harmless(name, value)))
    }


def _is_local_path(text: str) -> bool:
    """A package may also name a folder of its own that it does not have, as OpenCV does."""
    return text.startswith("/") and os.path.exists(text.partition("/../")[0])
