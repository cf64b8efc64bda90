"""Whether a command could be given its input a second time."""

import fcntl
import os
import select
import stat
import sys
import termios
from contextlib import suppress


class Inputs:
    """The descriptors that the command inherits and can read, as they are before it runs."""

    def __init__(self) -> None:
        self._offsets: dict[int, int] = {}
        # For a pipe, the bytes that it holds. None while more may arrive, since a read then leaves no trace.
        self._unread: dict[int, int | None] = {}
        for fd in set(map(int, os.listdir("/proc/self/fd"))) - {1, 2}:
            with suppress(OSError):
                if os.get_inheritable(fd) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
                    self._note(fd)

    def rewind(self) -> bool:
        """Returns whether all of them are as they were."""
        for fd, offset in self._offsets.items():
            os.lseek(fd, offset, os.SEEK_SET)
        return all(size is not None and size == _size(fd) for fd, size in self._unread.items())

    def _note(self, fd: int) -> None:
        mode = os.fstat(fd).st_mode
        if stat.S_ISREG(mode):
            self._offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            poll = select.poll()
            poll.register(fd, select.POLLRDHUP)
            self._unread[fd] = _size(fd) if poll.poll(0) else None


def _size(fd: int) -> int:
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
