"""What a store must do."""

import secrets
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from warmstart.archive.manifest import MAX_OBJECT_BYTES
from warmstart.errors import ConflictError, UnsafeStoreError
from warmstart.model.messages import Link

LINK_SECONDS = 300
# All that a test of the store ever writes.
CHECK_CONTENTS = (b"first", b"second", b"third", b"fourth", b"warmstart")


class Versioned(NamedTuple):
    """An object's bytes, with the version that a conditional write needs."""

    data: bytes
    version: str


class Item(NamedTuple):
    """An object in a listing."""

    name: str
    size: int
    modified: float
    # Changes whenever the object does.
    stamp: str


class Space(NamedTuple):
    """The bytes on a volume, under all prefixes, and the most that uploads may bring them to."""

    used: int
    capacity: int
    # The bytes of caches in each scope's folder. One that lies outside this store's prefix begins with a slash.
    by_scope: dict[str, int]


class Store(Protocol):
    """The operations that the registry needs of a bucket or a folder."""

    # How many threads read a long list of documents soonest.
    readers: int

    def get(self, name: str, max_bytes: int) -> Versioned | None:
        """The object, cut one byte past `max_bytes`, so that an oversized one fails its verification cheaply."""

    def put(self, name: str, data: bytes) -> None: ...

    def compare_and_swap(self, name: str, data: bytes, version: str | None) -> None:
        """Writes if the object has that version or, for None, does not exist. Otherwise raises ConflictError."""

    def delete(self, name: str) -> None: ...

    def items(self, folder: str) -> Iterator[Item]:
        """Every object below the folder, whose name ends with a slash."""

    def folders(self, folder: str) -> list[str]: ...

    def link(self, method: str, name: str, size: int) -> Link:
        """A short-lived URL that allows one method on one object."""

    def space(self) -> Space | None:
        """Returns the room on the store's volume, or None if it has no volume to itself."""


class StoreBlobs:
    """The packs and manifests under one prefix of a store."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder

    def get(self, digest: str) -> bytes | None:
        found = self._store.get(self._folder + digest, MAX_OBJECT_BYTES)
        return found.data if found else None

    def put(self, digest: str, data: bytes) -> None:
        self._store.put(self._folder + digest, data)


def check_conditional_writes(store: Store, folder: str) -> None:
    """Some servers accept conditional writes and ignore the condition. Only a test shows that."""
    name = folder + secrets.token_hex(8)

    def refuses(data: bytes, version: str | None) -> bool:
        try:
            store.compare_and_swap(name, data, version)
        except ConflictError:
            return True
        return False

    store.compare_and_swap(name, b"first", None)
    try:
        first = store.get(name, 16)
        if not first or not refuses(b"second", None):
            raise UnsafeStoreError(f"{store} ignores If-None-Match")
        if refuses(b"third", first.version) or not refuses(b"fourth", first.version):
            raise UnsafeStoreError(f"{store} ignores If-Match")
    finally:
        store.delete(name)
