"""What a process of the engine does before any worker asks for a cache."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from warmstart_hook import layout
from warmstart_hook.adapter import Engine
from warmstart_hook.cache import environment
from warmstart_hook.identify import distributions, native_code, prehash
from warmstart_hook.process import STARTED_AT, warn
from warmstart_hook.restore import ownership, swap
from warmstart_hook.shared_dir import SharedDir, new_id

_LAUNCHED_VARIABLE = "WARMSTART_LAUNCHED_AT"
_SERVER_VARIABLE = "WARMSTART_SERVER"
# Processes, by id since a forked child inherits these.
_launched: set[int] = set()
_frontends: set[int] = set()


class SecondEngineError(Exception):
    """Another engine that still runs has the one cache folder, so this one runs as it would without warmstart."""


@contextmanager
def warn_on_error(what: str) -> Iterator[None]:
    """The hook never raises into the engine."""
    try:
        yield
    except Exception as error:
        warn(f"could not {what}: {error!r}"[:1000])


@contextmanager
def skip_on_error() -> Iterator[None]:
    """Gives the engine its own cache folders back if the shared one cannot be used, as on a full disk."""
    with warn_on_error("set up the shared cache, so the engine starts without it"):
        try:
            yield
        except SecondEngineError:
            environment.restore()
        except Exception:
            environment.restore()
            raise


def launch(root: str, engine: Engine | None = None) -> None:
    """Takes over the cache folders as the engine is imported. If no other process uses them, they are emptied."""
    if os.getpid() in _launched:  # A process cannot see its own lock, so a second call would wipe its cache.
        return
    _launched.add(os.getpid())
    os.environ.setdefault(_LAUNCHED_VARIABLE, str(STARTED_AT))
    ownership.decide(root, engine)
    _prepare(root)
    shared = SharedDir(root)
    with shared.exclusively(layout.MUTEX):
        if not shared.is_held(layout.USERS):
            swap.begin_afresh(root)
            prehash.remove_old(root)
            if not shared.write(layout.IMPORTING, b"", replace=False):  # Shared bytecode may have ended the last one.
                shutil.rmtree(layout.FROM_BUILD, ignore_errors=True, dir_fd=shared.fd)
        shared.hold(layout.USERS)


def begin_hashing(root: str) -> None:
    if not ownership.skip:
        prehash.begin(root)


def _prepare(root: str) -> None:
    """Begins to watch for native code, and lets the agent fetch what depends on the installed builds alone."""
    native_code.watch()
    prehash.folder(root)
    shared = SharedDir(root)
    if not shared.has(layout.BUILD_ID):
        # Names and versions are enough, since each file of that entry is checked against its source.
        names = (name for entry in prehash.search_path(root) for name in distributions.names_in(entry))
        installed = sorted(name for name in names if name.endswith(".dist-info"))
        shared.write(layout.BUILD_ID, hashlib.sha256(ascii((sys.version, installed)).encode()).hexdigest().encode())
        shared.wake(layout.WAKE_PIPE)


def launched_at() -> float:
    return float(os.environ.get(_LAUNCHED_VARIABLE, STARTED_AT))


def server() -> str:
    """The id of the server that this process belongs to, if that is known."""
    return os.environ.get(_SERVER_VARIABLE, "")


def will_answer() -> bool:
    return os.getpid() in _frontends or bool(server())


def announce_frontend(root: str) -> None:
    """Tells the agent that this process will probe the engine. A server with several frontends counts as one launch."""
    if os.getpid() in _frontends:
        return
    _frontends.add(os.getpid())
    shared = SharedDir(root)
    with shared.exclusively(layout.MUTEX):
        if not shared.is_held(layout.FRONTEND):
            with open(shared.open(layout.LAUNCHES), "ab") as launches:
                launches.write(b".")
        shared.hold(layout.FRONTEND)


def announce_server(root: str) -> None:
    """Calls `announce_frontend`, and gives the server an id that its workers and other frontends inherit."""
    os.environ.setdefault(_SERVER_VARIABLE, new_id())
    announce_frontend(root)


def is_second_server(shared: SharedDir) -> bool:
    """Whether this server's workers found the cache taken. The latest start is then not this server's to probe."""
    return bool(server() and shared.names(layout.SECOND_ENGINE + server()))


def current(shared: SharedDir) -> SharedDir | None:
    """The folder of the latest start."""
    start = shared.read(layout.CURRENT)
    return SharedDir(start.decode(), shared.folder(layout.STARTS)) if start else None
