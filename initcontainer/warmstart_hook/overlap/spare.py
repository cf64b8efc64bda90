"""Runs in a spare interpreter: imports what its child will need, and then becomes that child."""

from __future__ import annotations

import ctypes
import fcntl
import filecmp
import importlib
import multiprocessing
import os
import re
import resource
import signal
import socket
import sys
from importlib.machinery import PathFinder
from multiprocessing import connection, reduction, spawn
from typing import Any

from warmstart_hook.identify import distributions, imports
from warmstart_hook.overlap import plans

_PR_SET_PDEATHSIG = 1
# The child's descriptors must have the numbers that they have in its parent, so the imports get none below this.
_RESERVED = 256


def await_work(channel_number: int, parent: int) -> dict[str, int]:
    """Returns the arguments of `spawn_main` once this process is the child. Otherwise it ends, with no message."""
    try:
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            work = _serve(channel_number)
            prctl(_PR_SET_PDEATHSIG, 0)
            return work
    except BaseException:
        pass  # Its parent has no use for it, or Ctrl+C has reached them both.
    os._exit(1)


def _serve(channel_number: int) -> dict[str, int]:
    channel = connection.Connection(fcntl.fcntl(channel_number, fcntl.F_DUPFD_CLOEXEC, _RESERVED))
    os.close(channel_number)
    reserved, began_with = _reserve(), dict(os.environ)
    path, sys.argv, multiprocessing.current_process().name, modules = channel.recv()
    sys.path[:] = path
    doubt = _import(channel, modules)
    program, numbers, changed, parents_path, open_files, no_longer_ignored = channel.recv()
    with socket.socket(fileno=os.dup(channel.fileno())) as carrier:
        received = reduction.recvfds(carrier, len(numbers))
    if not reserved.issuperset(numbers):
        doubt = "its parent has too many files open"
    for name in (name for name in changed if os.environ.get(name) not in (began_with.get(name), changed[name])):
        doubt = doubt if name.startswith("WARMSTART_") else f"an import has set {name}"[:200]
    if any(_hides_a_module(entry, parents_path) for entry in parents_path if entry not in path):
        doubt = "Python's path has changed since the launch"
    if doubt:
        channel.send(doubt)
        signal.pause()  # Its parent ends it, with all that it has started.
        raise EOFError
    for name, value in changed.items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        if value is None:
            os.unsetenv(name)
    resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
    for number in no_longer_ignored:  # A shell's `&` ignores SIGINT, until the server sets its handler.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    for number, descriptor in zip(numbers, received):
        os.dup2(descriptor, number)
    for descriptor in (*received, *reserved.difference(numbers)):
        os.close(descriptor)
    _keep_added_folders(path)
    channel.send("")
    channel.close()
    sys.argv = ["-c", "--multiprocessing-fork"]
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", program)}


def _reserve() -> set[int]:
    reserved: set[int] = set()
    while (number := os.open(os.devnull, os.O_RDONLY)) < _RESERVED:
        reserved.add(number)
    os.close(number)
    return reserved


def _import(channel: connection.Connection, modules: list[str]) -> str:
    """Imports until the work comes. Returns why this process must not take that, or an empty string."""
    try:
        for name in modules:
            if not channel.poll():
                importlib.import_module(name)
    except Exception as error:
        return f"an import that was begun early raised {type(error).__name__}"[:200]
    return ""


def _hides_a_module(folder: str, path: list[str]) -> bool:
    """Whether the child would have taken a module from that folder, for which this process has other code."""
    for name in {each.partition(".")[0] for each in distributions.names_in(folder)} & {*sys.modules}:
        ours = imports.attribute(sys.modules[name], "__file__")
        theirs = getattr(PathFinder.find_spec(name, path), "origin", None)
        if ours != theirs and (not (ours and theirs) or "__init__" in ours or not filecmp.cmp(ours, theirs)):
            return True
    return False


def _keep_added_folders(began_with: list[str]) -> None:
    """`spawn_main` sets Python's path to the parent's. What the imports have added must stay, as it would have."""
    added, prepare = plans.added_folders(began_with), spawn.prepare

    def prepare_with_them(data: dict[str, Any]) -> None:
        prepare({**data, "sys_path": plans.with_folders(data["sys_path"], added)})

    spawn.prepare = prepare_with_them  # type: ignore[assignment]
