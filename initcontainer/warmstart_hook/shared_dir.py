"""Files and locks in the shared folder. The hook and the agent both use this, and it never follows a symlink."""

from __future__ import annotations

import errno
import fcntl
import json
import math
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

MAX_MESSAGE_BYTES = 2 << 20
_FLOCK = struct.Struct("hhqqi4x")
_NO_LINK_NO_WAIT = os.O_NOFOLLOW | os.O_NONBLOCK


def new_id() -> str:
    return os.urandom(8).hex()


def finite(value: float | None) -> float | None:
    """Returns the value, or None for NaN and infinity, which JSON cannot hold."""
    return value if value is not None and math.isfinite(value) else None


class SharedDir:
    """An open folder that any user can write to. A name given to it must have no slash."""

    def __init__(self, path: str, parent: SharedDir | None = None) -> None:
        self.fd = -1
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | _NO_LINK_NO_WAIT, dir_fd=parent.fd if parent else None)

    def __del__(self, close: Any = os.close) -> None:
        if self.fd >= 0:
            close(self.fd)

    def folder(self, name: str) -> SharedDir:
        """Opens a subfolder, making it if need be."""
        try:
            os.mkdir(name, dir_fd=self.fd)
        except FileExistsError:
            return SharedDir(name, self)
        made = SharedDir(name, self)
        os.fchmod(made.fd, 0o777)
        return made

    def names(self, prefix: str = "") -> list[str]:
        fresh = SharedDir(".", self)  # A listing moves the descriptor's position, which threads would share.
        return sorted(name for name in os.listdir(fresh.fd) if name.startswith(prefix))

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.fd)

    def stat(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self.fd, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def read(self, name: str) -> bytes | None:
        try:
            fd = os.open(name, os.O_RDONLY | _NO_LINK_NO_WAIT, dir_fd=self.fd)
        except FileNotFoundError:
            return None
        try:
            info = os.fstat(fd)
            return os.read(fd, min(info.st_size, MAX_MESSAGE_BYTES)) if stat.S_ISREG(info.st_mode) else b""
        finally:
            os.close(fd)

    def receive(self, name: str) -> Any:
        data = self.read(name)
        return None if data is None else json.loads(data)

    def send(self, name: str, message: object) -> bool:
        """Writes JSON, unless the file exists. Returns whether it did."""
        return self.write(name, json.dumps(message).encode(), replace=False)

    def write(self, name: str, data: bytes, *, replace: bool = True) -> bool:
        """Writes atomically. Returns False if the file exists and `replace` is off."""
        temporary = f".{new_id()}.tmp"
        try:
            with open(self.open(temporary), "wb") as file:
                file.write(data)
            if replace:
                os.rename(temporary, name, src_dir_fd=self.fd, dst_dir_fd=self.fd)
            else:
                os.link(temporary, name, src_dir_fd=self.fd, dst_dir_fd=self.fd, follow_symlinks=False)
        except FileExistsError:
            return False
        finally:
            self.remove(temporary)
        return True

    def open(self, name: str) -> int:
        """A descriptor for appending and locking."""
        flags = os.O_RDWR | os.O_APPEND | _NO_LINK_NO_WAIT
        try:
            fd = os.open(name, flags | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=self.fd)
        except FileExistsError:
            return os.open(name, flags, dir_fd=self.fd)
        os.fchmod(fd, 0o666)
        return fd

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.fd)

    def wake(self, name: str) -> None:
        """Writes a byte to a named pipe, if it can."""
        with suppress(OSError):
            fd = os.open(name, os.O_RDWR | _NO_LINK_NO_WAIT, dir_fd=self.fd)
            try:
                os.write(fd, b".")
            finally:
                os.close(fd)

    def hold(self, name: str) -> int:
        """Takes a shared lock until this process ends, or closes the descriptor. Forked children do not inherit it."""
        fd = self.open(name)
        fcntl.lockf(fd, fcntl.LOCK_SH)
        return fd

    def is_held(self, name: str) -> bool:
        """Whether another process holds the lock. A holder must not ask: closing the file drops its lock."""
        try:
            fd = os.open(name, os.O_RDONLY | _NO_LINK_NO_WAIT, dir_fd=self.fd)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ELOOP, errno.ENXIO):  # Absent, a link or a socket.
                return False
            raise
        try:
            answer = fcntl.fcntl(fd, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
            return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
        finally:
            os.close(fd)

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        fd = self.open(name)
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(fd)
