"""Starts a spare interpreter for a child that the engine will spawn, and hands it that child's work.

A spare is started with the environment that the child is expected to get, and does its imports early. It is used only
if the child would have got the same in every way, so the engine cannot tell the two apart.
"""

from __future__ import annotations

import glob
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import connection, reduction, spawn
from typing import Any

from warmstart_hook.adapter import Engine
from warmstart_hook.identify import machine
from warmstart_hook.overlap import plans, variables

# It ends as the command of a spawned child does, by which the hook and other tools know one.
_PROGRAM = (
    "from warmstart_hook.overlap.spare import await_work; work = await_work(%d, %d); "
    "from multiprocessing.spawn import spawn_main; spawn_main(**work)"
)
_STATUS = {
    "Cpus_allowed": "CPU binding",
    "Mems_allowed": "NUMA binding",
    "SigBlk": "handling of signals",
    **dict.fromkeys(["Umask", "Uid", "Gid", "Groups", "CapEff", "NoNewPrivs", "Seccomp"], "permissions"),
}
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_") and "OFILE" not in name]


class DoubtError(Exception):
    """The spare might differ from the child that it stands for. The text is stored, so it quotes no value."""


class Spare:
    """A spare, as its parent sees it. Make it in the main thread, since it ends with the thread that started it."""

    def __init__(self, engine: Engine, environment: dict[str, str], path: list[str], child: plans.Process) -> None:
        self._engine = engine
        self._environment = environment
        self._began = time.monotonic()
        self._interpreter = spawn.get_command_line()[:-3]
        self._ignored = _ignored_signals()
        self.channel, theirs = connection.Pipe()
        with theirs, _limited(child.get("limits", [])):
            self._inherited = _inherited()
            line = [*self._interpreter, "-c", _PROGRAM % (theirs.fileno(), os.getpid()), "--multiprocessing-fork"]
            self._process = subprocess.Popen(line, env=environment, pass_fds=[theirs.fileno()], restore_signals=False)
        self.channel.send((path, sys.argv, child["name"], child["modules"]))

    @staticmethod
    def is_this_process() -> bool:
        return "warmstart_hook.overlap.spare" in sys.modules

    def hand_over(self, line: Sequence[Any], descriptors: Sequence[int]) -> int:
        """Makes it the child that `multiprocessing` is about to run. Returns its process id, or raises DoubtError."""
        if list(line[:-3]) != self._interpreter:
            raise DoubtError("the engine runs it through another program")
        changed, inherited = variables.changes(self._environment, variables.current()), _inherited()
        if names := variables.obstacles(self._engine, self._environment, changed):
            raise DoubtError(f"it gets another {', '.join(names[:3])} than in the last cold start"[:200])
        for what in (what for what in inherited if inherited[what] != self._inherited[what]):
            raise DoubtError(f"its {_STATUS.get(what, what)} has changed since the launch")
        if not (ignored := _ignored_signals()) <= self._ignored:
            raise DoubtError("its handling of signals has changed since the launch")
        numbers, open_files = sorted(set(map(int, descriptors))), resource.getrlimit(resource.RLIMIT_NOFILE)
        try:
            self.channel.send((line[-2], numbers, changed, sys.path, open_files, self._ignored - ignored))
            with socket.socket(fileno=os.dup(self.channel.fileno())) as carrier:
                reduction.sendfds(carrier, numbers)
            # It first finishes the import that it is in, which the child would have to do too.
            if not self.channel.poll(max(machine.wait_seconds(), time.monotonic() - self._began)):
                raise DoubtError("an import that was begun early took too long")
            if doubt := self.channel.recv():
                raise DoubtError(doubt)
        except (OSError, EOFError):
            raise DoubtError("the process that was started for it has ended") from None
        self.channel.close()
        self._process.returncode = 0  # From now on `multiprocessing` waits for it.
        return self._process.pid

    def discard(self) -> None:
        _kill_family(self._process.pid)
        self.channel.close()
        self._process.wait()


def soft_limits() -> set[tuple[int, int]]:
    """All but that on open files, which a spare can be given late."""
    return {(number, resource.getrlimit(number)[0]) for number in _LIMITS}


@contextmanager
def _limited(limits: list[tuple[int, int]]) -> Iterator[None]:
    """Sets soft limits for the child that is started meanwhile. A program reads that of its stack as it starts."""
    with ExitStack() as stack:
        for number, soft in limits:
            before = resource.getrlimit(number)
            resource.setrlimit(number, (soft, before[1]))
            stack.callback(resource.setrlimit, number, before)
        yield


def _kill_family(pid: int) -> None:
    """An import may have started a process of its own."""
    children: list[str] = []
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        for path in glob.glob(f"/proc/{pid}/task/*/children"):
            with open(path) as file:
                children += file.read().split()
    for child in children:
        _kill_family(int(child))
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _status() -> dict[str, str]:
    with open("/proc/thread-self/status") as file:
        return {name: value for name, _, value in (line.partition(":") for line in file)}


def _ignored_signals() -> set[int]:
    """The signals that a child would begin by ignoring. Python always ignores two."""
    mask = int(_status().get("SigIgn", "0"), 16)
    return {number for number in signal.valid_signals() if mask >> number - 1 & 1} | {signal.SIGPIPE, signal.SIGXFSZ}


def _inherited() -> dict[str, object]:
    """What a child takes over from this thread, besides its environment, ignored signals and limit on open files."""
    status = _status()
    found: dict[str, object] = {
        **{name: status.get(name) for name in _STATUS},
        "working directory": os.getcwd(),
        "process group": os.getpgrp(),
        "priority": os.getpriority(os.PRIO_PROCESS, 0),
        "resource limits": list(map(resource.getrlimit, _LIMITS)),
        "standard streams": [os.fstat(number)[1:3] for number in range(3)],
        "memory policy": None,
    }
    with suppress(OSError), open("/proc/thread-self/numa_maps") as file:
        found["memory policy"] = file.readline().split()[1:2]
    return found
