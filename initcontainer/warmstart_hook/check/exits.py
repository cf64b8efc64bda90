"""Tells the agent how a worker's process ends. From another container it sees only that a lock is gone."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from warmstart_hook import layout, messages
from warmstart_hook.check import worker_errors
from warmstart_hook.shared_dir import SharedDir

_STOPPING = (signal.SIGTERM, signal.SIGINT)
_workers: set[int] = set()


def report(folder: SharedDir, tag: str) -> None:
    """From now on, reports an uncaught exception, an orderly exit and an exec. Forked children report nothing."""
    pid = os.getpid()
    _workers.add(pid)

    def at_exit() -> None:
        error = getattr(sys, "last_value", None)
        with suppress(OSError):
            if os.getpid() == pid and isinstance(error, Exception):
                messages.WORKER_ERROR.send(folder, worker_errors.describe(error, is_fatal=False), tag)
            elif os.getpid() == pid:
                messages.EXITED.send(folder, {"on_purpose": False}, tag)

    def announcing(execute: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(execute)
        def announce_and_execute(*arguments: Any, **options: Any) -> Any:
            if os.getpid() != pid:
                return execute(*arguments, **options)
            leave(folder, tag)
            try:
                return execute(*arguments, **options)
            finally:  # Reached only if the exec has failed.
                with suppress(OSError):
                    messages.EXITED.withdraw(folder, tag)

        return announce_and_execute

    def exit_now(code: int, original: Callable[[int], NoReturn] = os._exit) -> NoReturn:
        if not code:
            at_exit()
        original(code)

    atexit.register(at_exit)
    os._exit = exit_now  # type: ignore[assignment]  # A forked `multiprocessing` worker ends by this.
    os.execv, os.execve = announcing(os.execv), announcing(os.execve)  # The other exec functions call these.


def leave(folder: SharedDir, tag: str) -> None:
    with suppress(OSError):
        messages.EXITED.send(folder, {"on_purpose": True}, tag)


def report_stops(folder: SharedDir, loop: Any) -> None:
    """Reports when a server that handles its signals on this event loop is told to stop."""
    if os.getpid() in _workers:  # It reports its own exit, and to look at its own lock would drop that.
        return
    add_handler = loop.add_signal_handler

    def add_reporting_handler(number: int, handler: Callable[..., Any], *arguments: Any) -> None:
        def report_and_handle() -> None:
            with suppress(OSError):
                if folder.is_held(layout.ALIVE):
                    folder.write(layout.STOP_ASKED, b"")
            handler(*arguments)

        add_handler(number, report_and_handle) if number in _STOPPING else add_handler(number, handler, *arguments)

    loop.add_signal_handler = add_reporting_handler
