"""Lets the agent look at a process that may have hung, and end it.

The agent is in another container and cannot send signals, and a hung process may hold the GIL. So the kernel does the
sending: it signals the owner of a pipe that the agent writes to, and both handlers are C functions.
"""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import os
import signal
import threading
import time
from contextlib import ExitStack, suppress

from warmstart_hook import layout
from warmstart_hook.shared_dir import SharedDir, new_id

_STACK_SIGNAL = signal.SIGRTMAX - 4
_END_SIGNAL = signal.SIGRTMAX - 3
_F_SETSIG = 10
_TICK_SECONDS = 0.1
# A tick that comes this late shows that the process was stopped, or was in one long call that has now returned.
_PAUSE_SECONDS = 1.0


class HangWatch:
    """Between `begin` and `end`, the agent ends this process if it makes no progress for too long."""

    def __init__(self, folder: SharedDir) -> None:
        self._folder = folder
        self._open: ExitStack | None = None

    def begin(self) -> None:
        self.progress()
        if self._open:
            return
        tag, libc, ended = new_id(), ctypes.CDLL(None), threading.Event()
        faulthandler.register(_STACK_SIGNAL, self._folder.open(layout.STACK + tag))
        libc.signal(_END_SIGNAL, libc._exit)  # A container's first process ignores a signal that has no handler.
        self._open = ExitStack()
        self._listen(self._open, layout.ASK_FOR_STACK + tag, _STACK_SIGNAL)
        self._listen(self._open, layout.END + tag, _END_SIGNAL)
        self._open.callback(os.close, self._folder.hold(layout.WATCHED + tag))
        self._open.callback(ended.set)
        threading.Thread(target=self._tick, args=(ended,), name="warmstart-hang", daemon=True).start()

    def progress(self) -> None:
        with suppress(OSError):
            self._folder.write(layout.PROGRESS, b"")

    def end(self) -> None:
        if self._open:
            self.progress()
            self._open.close()
            self._open = None

    def _listen(self, stack: ExitStack, name: str, number: int) -> None:
        os.mkfifo(name, dir_fd=self._folder.fd)
        pipe = os.open(name, os.O_RDWR | os.O_NONBLOCK, dir_fd=self._folder.fd)
        stack.callback(os.close, pipe)
        os.fchmod(pipe, 0o666)
        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, _F_SETSIG, number)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
        stack.callback(fcntl.fcntl, pipe, fcntl.F_SETFL, os.O_NONBLOCK)  # A forked child may keep the pipe open.

    def _tick(self, ended: threading.Event) -> None:
        before = time.time()
        while not ended.wait(_TICK_SECONDS):
            if time.time() - before > _PAUSE_SECONDS:
                self.progress()
            before = time.time()
