"""Keeps count of a volume's bytes, and decides which writes it has room for."""

import os
import re
import shutil
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from warmstart.errors import StoreFullError
from warmstart.stores.base import Space
from warmstart.stores.directory import DRAFT_SUFFIX, DirectoryStore

# Within the volume.
OBJECTS = "warmstart"
_BALLAST = "warmstart.ballast"
# Uploads leave this much for documents, which starts write too.
_RESERVE_BYTES = 64 << 20
# Deleting an entry begins with a write. On a disk that something else has filled, the ballast is removed for it.
_BALLAST_BYTES = 4 << 20
_BLOCK_BYTES = 64 << 10
_CHECK = re.compile(r".*/checks/[0-9a-f]{16}")
_DATA = re.compile(r"(.*)/(build-)?data/[0-9a-f]{64}/")


class Volume:
    """The objects on a volume, of which they may take `size` bytes. Only one process may write to it."""

    def __init__(self, root: Path, size: int) -> None:
        self.store = DirectoryStore(root / OBJECTS)
        self._root = root
        self._size = size
        self._reserve = min(_RESERVE_BYTES, size // 20)
        self._lock = threading.Lock()
        # With the writes that are under way.
        self._used = 0
        self._by_scope = Counter[str]()
        # One of these is held while an object is replaced or deleted, so that its old size is counted off once.
        self._name_locks = [threading.Lock() for _ in range(64)]
        for item in self.store.items(""):
            if item.name.endswith(DRAFT_SUFFIX):  # A kill has left it.
                self.store.delete(item.name)
            else:
                self._count(item.name, item.size)
        self._keep_ballast()

    def space(self) -> Space:
        free = self._free() - (0 if (self._root / _BALLAST).exists() else _BALLAST_BYTES)
        return Space(self._used, min(self._size, self._used + free) - self._reserve, +self._by_scope.copy())

    @contextmanager
    def writing(self, name: str, size: int, version: str | None, *, is_upload: bool) -> Iterator[BinaryIO]:
        """Opens an object for `size` bytes, as `DirectoryStore.writing`. Raises StoreFullError if they do not fit."""
        with self._lock:
            self._make_room(name, size, is_upload)
            self._count(name, size)
        released = size
        try:
            with ExitStack() as stack:
                yield stack.enter_context(self.store.writing(name, version))
                with self._lock_of(name):
                    replaced = self._size_of(name)
                    stack.close()
                    released = replaced
        finally:
            with self._lock:
                self._count(name, -released)

    def delete(self, name: str) -> None:
        with self._lock_of(name), self._lock:
            size = self._size_of(name)
            self.store.delete(name)
            self._count(name, -size)
            self._keep_ballast()

    def _count(self, name: str, size: int) -> None:
        self._used += size
        if found := _DATA.match(name):
            self._by_scope[found[1]] += size

    def _lock_of(self, name: str) -> threading.Lock:
        return self._name_locks[hash(name) % len(self._name_locks)]

    def _make_room(self, name: str, size: int, is_upload: bool) -> None:
        """Raises StoreFullError unless the write fits. One that takes no room for good may use the ballast's."""
        if _CHECK.fullmatch(name) or (not is_upload and os.path.lexists(self.store.path(name))):
            if self._free() < size + _BLOCK_BYTES:
                (self._root / _BALLAST).unlink(missing_ok=True)
            return
        used, capacity, _ = self.space()
        if not self._keep_ballast() or (is_upload and used + size > capacity):
            raise StoreFullError(f"its volume holds {used} bytes, and has no room for {size} more")

    def _keep_ballast(self) -> bool:
        """Makes the ballast if there is room. Returns whether it exists."""
        ballast = self._root / _BALLAST
        if not ballast.exists() and self._free() > _BALLAST_BYTES + _BLOCK_BYTES:
            with suppress(OSError):
                ballast.write_bytes(os.urandom(_BALLAST_BYTES))  # A file system may compress zeros.
        return ballast.exists()

    def _free(self) -> int:
        return shutil.disk_usage(self._root).free

    def _size_of(self, name: str) -> int:
        try:
            return os.lstat(self.store.path(name)).st_size
        except OSError:
            return 0
