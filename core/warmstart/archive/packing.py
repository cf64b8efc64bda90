"""Writes listed files as packs and a manifest, in memory that does not grow with their size."""

import hashlib
import mmap
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue

import zstandard

from warmstart.archive import manifest as manifests
from warmstart.archive.manifest import PACK_BYTES, Blobs, File, Manifest, Pack, digest_of
from warmstart.archive.scanning import ScannedFile
from warmstart.errors import FileChangedError

_READ_BYTES = 1 << 20
_BEGINNING_BYTES = 64 << 10
_IN_FLIGHT = 4
_BUFFERS = 3
# Kernels have long-range repeats, so level 1 with a larger window is both faster and smaller than level 3.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(1, window_log=21, hash_log=17)


class _Stream:
    """Cuts what is written to it into packs, and stores them in the background."""

    def __init__(self, blobs: Blobs, pool: ThreadPoolExecutor) -> None:
        self.offset = 0
        self._blobs = blobs
        self._pool = pool
        self._packs: list[Future[Pack]] = []
        # Mapped memory is returned to the system afterwards. Heap memory may not be.
        self._free: LifoQueue[mmap.mmap] = LifoQueue()
        for _ in range(_BUFFERS):
            try:
                self._free.put(mmap.mmap(-1, PACK_BYTES, mmap.MAP_PRIVATE))
            except OSError as error:
                raise MemoryError from error
        self._buffer = self._free.get()

    def write(self, data: bytes) -> None:
        while data:
            room = PACK_BYTES - self._buffer.tell()
            self.offset += self._buffer.write(data[:room])
            if len(data) >= room:
                self._cut()
            data = data[room:]

    def close(self) -> list[Pack]:
        if self._buffer.tell():
            self._cut()
        return [future.result() for future in self._packs]

    def _cut(self) -> None:
        if len(self._packs) >= _IN_FLIGHT:
            self._packs[-_IN_FLIGHT].result()
        self._packs.append(self._pool.submit(self._store, self._buffer))
        self._buffer = self._free.get()

    def _store(self, buffer: mmap.mmap) -> Pack:
        size = buffer.tell()
        try:
            data = zstandard.ZstdCompressor(compression_params=_COMPRESSION).compress(memoryview(buffer)[:size])
        except zstandard.ZstdError as error:  # With fixed parameters, only an allocation can fail.
            raise MemoryError from error
        finally:
            buffer.seek(0)
            self._free.put(buffer)
        pack = Pack(digest_of(data), len(data), size)
        self._blobs.put(pack.digest, data)
        return pack


def pack(files: Sequence[ScannedFile], blobs: Blobs, empty_folders: Sequence[str] = ()) -> tuple[str, Manifest]:
    """Stores the packs, then the manifest that refers to them. Returns the manifest's digest and the manifest."""
    beginnings: set[tuple[int, str]] = set()
    offsets: dict[str, int] = {}
    entries = []
    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        stream = _Stream(blobs, pool)
        for found in sorted(files, key=_similarity):
            if found.size <= _READ_BYTES:
                content = b"".join(_pieces(found))
                digest = digest_of(content)
                if digest not in offsets:
                    offsets[digest] = stream.offset
                    stream.write(content)
            else:
                # A duplicate must be known before it is written. Only a file that may be one is read twice.
                beginning = found.size, _hash_beginning(found)
                digest = _hash(found, None) if beginning in beginnings else ""
                beginnings.add(beginning)
                if digest not in offsets:
                    start = stream.offset
                    digest = _hash(found, stream)
                    offsets[digest] = start
            entries.append(File(found.path, found.size, found.mode, found.mtime_ns, digest, offsets[digest]))
        packs = stream.close()
    del stream, offsets  # Frees memory for encoding the manifest.
    entries.sort(key=lambda file: (file.offset, file.size))
    manifest = Manifest(1, packs, entries, sorted(empty_folders))
    data = manifests.encode(manifest)
    digest = digest_of(data)
    blobs.put(digest, data)
    return digest, manifest


def _similarity(found: ScannedFile) -> tuple[str, str, int]:
    """Files of one type, name and size compress best side by side."""
    name = found.path.rpartition("/")[2]
    return name.rpartition(".")[2] if "." in name else "", name, found.size


def _hash(found: ScannedFile, stream: _Stream | None) -> str:
    hasher = hashlib.sha256()
    for piece in _pieces(found):
        hasher.update(piece)
        if stream is not None:
            stream.write(piece)
    return hasher.hexdigest()


def _hash_beginning(found: ScannedFile) -> str:
    with open(found.open(), "rb") as file:
        return digest_of(file.read(_BEGINNING_BYTES))


def _pieces(found: ScannedFile) -> Iterator[bytes]:
    fd = found.open()
    try:
        left = found.size
        while left:
            piece = os.read(fd, min(left, _READ_BYTES))
            if not piece:
                raise FileChangedError(f"{found.path} shrank while it was read")
            left -= len(piece)
            yield piece
        found.check(fd)
    finally:
        os.close(fd)
