"""A store in a folder, on a local disk or a shared one with working locks."""

import errno
import fcntl
import itertools
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from warmstart.archive.manifest import digest_of
from warmstart.errors import ConflictError, StoreError, StoreFullError
from warmstart.model.messages import Link
from warmstart.stores.base import Item, Versioned

# A document begins with its signature, so its first bytes tell its versions apart.
_VERSIONED_BYTES = 4096
# Errors that are about one object: a symlink, a folder in its place, its mode, and the disk's damage to it.
_UNREADABLE = (errno.ELOOP, errno.EISDIR, errno.EACCES, errno.EIO, errno.EBADMSG, errno.EUCLEAN)
# The version with which a write replaces whatever is there.
ANY = "*"
DRAFT_SUFFIX = ".tmp"


class DirectoryStore:
    """A store in a folder."""

    readers = 1  # More would only contend for Python's lock.

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    def __str__(self) -> str:
        return str(self._root)

    def get(self, name: str, max_bytes: int) -> Versioned | None:
        """Reads an object. An unreadable object reads as empty, so that it fails verification as a torn one does."""
        with self._errors():
            try:
                with open(self.path(name), "rb", opener=_unfollowed) as file:
                    data = file.read(min(max_bytes + 1, os.fstat(file.fileno()).st_size))
            except FileNotFoundError:
                return None
            except OSError as error:
                if error.errno not in _UNREADABLE or not os.path.lexists(self.path(name)):
                    raise
                data = b""
        return Versioned(data, version_of(data))

    def put(self, name: str, data: bytes) -> None:
        with self.writing(name) as file:
            file.write(data)

    def compare_and_swap(self, name: str, data: bytes, version: str | None) -> None:
        with self.writing(name, version) as file:
            file.write(data)

    @contextmanager
    def writing(self, name: str, version: str | None = ANY) -> Iterator[BinaryIO]:
        """Yields a draft. Once the block has ended without an error, that is the object, and is on the disk."""
        path = Path(self.path(name))
        draft = path.with_name(f".{secrets.token_hex(8)}{DRAFT_SUFFIX}")
        with self._errors():
            self._make_folders(name.rpartition("/")[0])
            try:
                with open(draft, "xb") as file:
                    self._share(file.fileno(), 0o066)
                    yield file
                    file.flush()
                    os.fsync(file)
                with nullcontext() if version == ANY else self._unchanged(name, version):
                    draft.replace(path)
                sync_folder(path.parent)
            finally:
                draft.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with self._errors():
            path = Path(self.path(name))
            with suppress(FileNotFoundError):
                path.unlink()
                sync_folder(path.parent)
        if "/data/" in name or "/build-data/" in name:
            with suppress(OSError):
                (self._root / name).parent.rmdir()

    def items(self, folder: str) -> Iterator[Item]:
        with self._errors():
            if os.path.isfile(self._folder(folder).rstrip("/")):
                return  # As in a bucket, a file with the folder's name is not in the folder.
            for entry in self._entries(folder):
                if entry.is_dir(follow_symlinks=False):
                    yield from self.items(f"{folder}{entry.name}/")
                    continue
                with suppress(FileNotFoundError):
                    info = entry.stat(follow_symlinks=False)
                    yield Item(
                        folder + entry.name,
                        info.st_size,
                        info.st_mtime,
                        f"{info.st_ino}-{info.st_size}-{info.st_mtime_ns}",
                    )

    def folders(self, folder: str) -> list[str]:
        with self._errors():
            return [entry.name for entry in self._entries(folder) if entry.is_dir(follow_symlinks=False)]

    def link(self, method: str, name: str, size: int) -> Link:
        raise StoreError(f"{self} is a folder and has no URLs; a cluster needs a bucket or the built-in store")

    def space(self) -> None:
        return None

    def path(self, name: str) -> str:
        folder, _, last = name.rpartition("/")
        return f"{self._folder(folder)}/{last}"

    @contextmanager
    def _unchanged(self, name: str, version: str | None) -> Iterator[None]:
        with open(self._root / ".lock", "a", opener=_unfollowed) as lock:
            self._share(lock.fileno(), 0o066)
            fcntl.flock(lock, fcntl.LOCK_EX)
            current = self.get(name, _VERSIONED_BYTES)
            if (current.version if current else None) != version:
                raise ConflictError(f"{name} has changed")
            yield

    def _make_folders(self, folder: str) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        path = self._root
        for part in Path(folder).parts:
            path /= part
            with suppress(FileExistsError):
                path.mkdir()
                made = _unfollowed(str(path), os.O_RDONLY)
                try:
                    self._share(made, 0o077)
                finally:
                    os.close(made)
                sync_folder(path.parent)

    def _share(self, fd: int, bits: int) -> None:
        """Gives a new file or folder the root folder's access.

        Whoever may write to the root folder may write to what is made in it, whatever this user's umask.
        """
        root, mode = self._root.stat().st_mode, stat.S_IMODE(os.fstat(fd).st_mode)
        wanted = bits & (0o077 if root & stat.S_IWOTH else 0o070 if root & stat.S_IWGRP else 0)
        if wanted & ~mode:
            with suppress(PermissionError):  # It is another user's lock, or the file system has no modes.
                os.fchmod(fd, mode | wanted)

    def _folder(self, folder: str) -> str:
        """Others may write to a shared store. Their symlinks must not send a write or a delete outside it."""
        parts = [part for part in folder.split("/") if part]
        steps = (f"{self._root}/{step}" for step in itertools.accumulate(parts, "{}/{}".format))
        if folder.startswith("/") or ".." in parts or any(map(os.path.islink, steps)):
            raise StoreError(f"{folder} in the store folder {self} is a link or lies outside it; remove the link")
        return f"{self._root}/{folder}"

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._folder(folder)) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except FileNotFoundError:
            return []

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = StoreFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else StoreError
            raise kind(f"the store folder {self} cannot be used: {error.strerror}") from error


def sync_folder(path: Path) -> None:
    """Writes a folder's list of names to the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _unfollowed(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def version_of(data: bytes) -> str:
    return digest_of(data[:_VERSIONED_BYTES])
