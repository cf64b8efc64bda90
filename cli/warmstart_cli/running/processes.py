"""The command's processes and signals. It shares the terminal and the process group of `warmstart run`."""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_LEFTOVER_SECONDS = 30


class Signals:
    """Holds the signals that are passed on. Make it before any thread. An ignored one, as under nohup, stays so."""

    def __init__(self) -> None:
        wanted = (*STOPPING, signal.SIGUSR1, signal.SIGUSR2)
        self._numbers = {number for number in wanted if signal.getsignal(number) != signal.SIG_IGN}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)

    def received(self) -> Iterator[tuple[int, bool]]:
        """Each signal, and whether the command has it already: a terminal signals the whole group."""
        while info := signal.sigtimedwait(self._numbers, 0):
            is_hang_up_of_leader = info.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
            yield info.si_signo, info.si_code == _SI_KERNEL and not is_hang_up_of_leader

    def release(self) -> None:
        for number in self._numbers:
            signal.signal(number, signal.SIG_DFL)
        self.unblock()

    def unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


class Command:
    """One run of the command. Its orphans become this process's children, so that they can be found."""

    def __init__(self, line: Sequence[str], environment: Mapping[str, str], signals: Signals) -> None:
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1)

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
            signals.unblock()

        self._process = subprocess.Popen(runnable(line), env=environment, close_fds=False, preexec_fn=prepare)

    def exit_code(self) -> int | None:
        """Returns its exit code as a shell would give it, or None while it runs."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._process.pid:
                    self._process.returncode = os.waitstatus_to_exitcode(ended[1])
        code = self._process.returncode
        return None if code is None else code if code >= 0 else 128 - code

    def send(self, number: int) -> None:
        os.kill(self._process.pid, number)

    def kill_leftovers(self) -> None:
        """Kills what the command has left running, which would hold the GPU in the next run."""
        deadline = time.monotonic() + _LEFTOVER_SECONDS
        while (children := _children()) and time.monotonic() < deadline:
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
            self.exit_code()


def runnable(line: Sequence[str]) -> list[str]:
    """Returns the command as a shell would run it: a text file with no `#!` line is a shell script."""
    path = shutil.which(line[0]) or line[0]
    with suppress(OSError), open(path, "rb") as file:
        if not (head := file.read(128)).startswith(b"#!") and b"\0" not in head:
            return ["/bin/sh", path, *line[1:]]
    return list(line)


def _children() -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.parent.name))
    return found
