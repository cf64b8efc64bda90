"""Restores a manifest's tree. No byte is unpacked before its pack has matched its digest."""

import hashlib
import os
import threading
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from warmstart.archive.manifest import Blobs, File, Manifest, Pack, fetch, inflate
from warmstart.archive.scanning import OPEN_FOLDER
from warmstart.errors import DamageError

# Downloads in flight hide the store's latency. Packs that hardly compress get fewer, to bound the memory.
_MOST_DOWNLOADS = 8
_DOWNLOAD_BYTES = 40 << 20
_WRITERS = 2


def restore(manifest: Manifest, blobs: Blobs, target: Path, *, for_anyone: bool = False) -> None:
    """Creates `target`, whose parent only the caller may write to. After an error, the caller removes it.

    With `for_anyone`, any user can read and write the result: an engine crashes on a cache that it cannot write to.
    """
    target.mkdir()
    root = os.open(target, OPEN_FOLDER)
    try:
        _Restore(manifest, blobs, root, for_anyone).run()
    finally:
        os.close(root)


def audit(manifest: Manifest, blobs: Blobs) -> None:
    """Checks every pack, and every file within the packs, writing nothing."""
    contents = (_contents(pack, fetch(blobs, pack.digest)) for pack in manifest.packs)
    rest = memoryview(b"")
    last, digest = None, ""
    for file in manifest.files:
        if (file.offset, file.size) != last:
            hasher, left = hashlib.sha256(), file.size
            while left:
                rest = rest or next(contents)
                piece, rest = rest[:left], rest[left:]
                hasher.update(piece)
                left -= len(piece)
            last, digest = (file.offset, file.size), hasher.hexdigest()
        if digest != file.sha256:
            raise DamageError(f"{file.path} does not match its SHA-256")


def _contents(pack: Pack, data: bytes) -> memoryview:
    plain = inflate(data, pack.size, pack.digest)
    if len(plain) != pack.size:
        raise DamageError(f"object {pack.digest} is shorter than its manifest says", pack.digest)
    return memoryview(plain)


class _Restore:
    def __init__(self, manifest: Manifest, blobs: Blobs, root: int, for_anyone: bool) -> None:
        self._manifest = manifest
        self._blobs = blobs
        self._root = root
        self._for_anyone = for_anyone
        self._files = [file for file in manifest.files if file.size]
        self._split: set[File] = set()
        self._folders_made = threading.Event()
        self._failed = False

    def run(self) -> None:
        largest = max((pack.stored for pack in self._manifest.packs), default=1)
        width = min(_DOWNLOAD_BYTES // largest, _MOST_DOWNLOADS)
        # Writers have threads of their own, so that only two threads ever hold a pack's contents.
        with ThreadPoolExecutor(_WRITERS) as writers, ThreadPoolExecutor(width) as downloads:
            futures = [downloads.submit(self._download, pack, at, writers) for pack, at in self._manifest.spans()]
            try:
                self._make_folders()
                self._folders_made.set()
                for future in futures:
                    future.result()
            except BaseException:
                self._failed = True
                self._folders_made.set()
                raise
        for file in (*self._split, *(file for file in self._manifest.files if not file.size)):
            self._write(file, memoryview(b""), 0, finish=True)

    def _make_folders(self) -> None:
        for folder in sorted(self._manifest.folders()):
            os.mkdir(folder, dir_fd=self._root)
            if self._for_anyone:
                os.chmod(folder, 0o777, dir_fd=self._root)
        if self._for_anyone:
            os.chmod(self._root, 0o777)

    def _download(self, pack: Pack, start: int, writers: ThreadPoolExecutor) -> None:
        if not self._failed:
            writers.submit(self._extract, pack, start, fetch(self._blobs, pack.digest)).result()

    def _extract(self, pack: Pack, start: int, data: bytes) -> None:
        contents = _contents(pack, data)
        self._folders_made.wait()
        if self._failed:
            return
        end = start + pack.size
        first = bisect_left(self._files, start + 1, key=lambda file: file.offset + file.size)
        for file in self._files[first : bisect_left(self._files, end, key=lambda file: file.offset)]:
            at = file.offset - start
            piece = contents[max(at, 0) : at + file.size]
            whole = len(piece) == file.size
            if not whole:
                self._split.add(file)
            self._write(file, piece, max(-at, 0), finish=whole)

    def _write(self, file: File, piece: memoryview, position: int, *, finish: bool) -> None:
        fd = os.open(file.path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=self._root)
        try:
            while piece:
                written = os.pwrite(fd, piece, position)
                piece, position = piece[written:], position + written
            if finish:
                os.fchmod(fd, (0o777 if file.mode & 0o100 else 0o666) if self._for_anyone else file.mode)
                os.utime(fd, ns=(file.mtime_ns, file.mtime_ns))
        finally:
            os.close(fd)
