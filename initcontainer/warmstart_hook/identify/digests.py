"""Hashes packages and files. The processes of one launch share each result, through files and their locks."""

from __future__ import annotations

import base64
import fcntl
import hashlib
import json
import math
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any

from warmstart_hook.identify import distributions, imports
from warmstart_hook.identify.distributions import Index

# A larger binary file is not read whole if its installer recorded its hash, and nothing has touched it since.
LARGE_BYTES = 1 << 20
_HEAD_BYTES = 64 << 10
# A file of this size that no installer recorded is most likely data, such as weights, and counts by samples.
HUGE_BYTES = 256 << 20
_SAMPLES = 256
_QUOTED_VARIABLE = re.compile(rb"""["']([A-Z][A-Z0-9_]{2,})["']""")
# A file's hash and size as its installer recorded them, and the status of that RECORD.
_Recorded = tuple[str, int, os.stat_result]


class Digests:
    """Measures paths, and keeps the results in `folder`. Each method raises TimeoutError after the deadline."""

    def __init__(self, folder: str, seconds: float = math.inf) -> None:
        if folder:
            os.makedirs(folder, exist_ok=True)
        self._folder = folder
        self._deadline = time.monotonic() + seconds
        self._indexes: dict[str, Index] = {}

    def of(self, path: str) -> str:
        """The digest of a package or a file, after its distribution's version if it has one."""
        return str(self._shared("contents", path, self._stamp(path), self._measure))

    def of_file(self, path: str) -> str:
        """Returns the digest of a file that belongs to no package."""
        return self._hash(path, {})

    def written_at(self, path: str) -> float:
        """Returns when its newest file was written."""
        return max((min(info.st_mtime, info.st_ctime) for _, info in self._files(path)), default=0.0)

    def changed_at(self, path: str) -> float:
        """Returns when any of its files was last written or replaced, even by one with an older date."""
        return max((info.st_ctime for _, info in self._files(path)), default=0.0)

    def index(self, folder: str) -> Index:
        if folder not in self._indexes:
            names = [name for name in distributions.names_in(folder) if name != "__pycache__"]
            self._indexes[folder] = self._shared("index", folder, names, distributions.index)
        return self._indexes[folder]

    def variables(self, path: str) -> list[str]:
        """The words in a package's Python source that could be the names of environment variables."""

        def scan(top: str) -> list[str]:
            found: set[bytes] = set()
            for source in (each for each, _ in self._files(top) if each.endswith(".py")):
                with open(source, "rb") as file:
                    found.update(_QUOTED_VARIABLE.findall(file.read()))
            return [name.decode() for name in found]

        return list(self._shared("variables", path, self._stamp(path), scan))

    def _stamp(self, path: str) -> object:
        """Changes when the path does. To look at each file of an installed package would take the engine too long."""
        folder, name = os.path.split(path)
        if path == imports.STDLIB or folder.endswith("-packages"):
            return self.index(folder)["owners"].get(name)
        return [(file, info.st_size, info.st_ctime_ns) for file, info in self._files(path)]

    def _shared(self, kind: str, path: str, stamp: object, compute: Callable[[str], Any]) -> Any:
        name = hashlib.sha256(ascii((kind, path, stamp)).encode()).hexdigest()
        with open(os.path.join(self._folder, name), "a+") as file:
            while not _lock(file.fileno()):
                self._check_time()
                time.sleep(0.002)
            try:
                file.seek(0)
                return json.load(file)
            except ValueError:  # No process has computed it yet, or one was killed while it wrote.
                result = compute(path)
                file.truncate(0)
                json.dump(result, file)
                file.flush()
                return result
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if the engine has forked meanwhile.

    def _measure(self, path: str) -> str:
        folder, name = os.path.split(path)
        owners = self.index(folder)["owners"].get(name, [])
        recorded = {}
        for owner in owners:
            record = os.stat(os.path.join(folder, owner, "RECORD"))
            for file, (digest, size) in distributions.recorded(folder, owner, LARGE_BYTES).items():
                recorded[file] = (digest, size, record)
        digest = self._hash(path, recorded)
        return f"{distributions.version(owners[0])[:100]} {digest}" if len(owners) == 1 else digest

    def _hash(self, top: str, recorded: dict[str, _Recorded]) -> str:
        hasher = hashlib.sha256()
        for path, info in self._files(top):
            hasher.update(b"%b\0%d\0" % (os.fsencode(path[len(top) :]), info.st_size))
            try:
                fd = os.open(path, os.O_RDONLY)
            except PermissionError:
                continue  # The engine cannot read it either.
            try:
                hasher.update(self._contents(fd, info, recorded.get(path)))
            finally:
                os.close(fd)
        return hasher.hexdigest()[:32]

    def _contents(self, fd: int, info: os.stat_result, recorded: _Recorded | None) -> bytes:
        """The same for equal files, whether or not the recorded hash could be used."""
        size = info.st_size
        if size < LARGE_BYTES:
            return os.read(fd, size)
        head = os.pread(fd, _HEAD_BYTES, 0)
        if recorded and recorded[1] == size and b"\0" in head and _is_no_newer(info, recorded[2]):
            return head + recorded[0].encode()
        step, length = (size // _SAMPLES, _HEAD_BYTES) if size >= HUGE_BYTES and not recorded else (LARGE_BYTES,) * 2
        hasher = hashlib.sha256()
        for offset in range(0, size, step):
            self._check_time()
            hasher.update(os.pread(fd, length, offset))
        return head + b"sha256=" + base64.urlsafe_b64encode(hasher.digest()).rstrip(b"=")

    def _files(self, path: str, above: tuple[tuple[int, int], ...] = ()) -> Iterator[tuple[str, os.stat_result]]:
        """Follows links, as Python does. A ConfigMap's volume keeps its files behind links, in dated `..` folders."""
        try:
            info = os.stat(path)
        except OSError:
            return
        if stat.S_ISREG(info.st_mode):
            yield path, info
        elif stat.S_ISDIR(info.st_mode) and (info.st_dev, info.st_ino) not in above:
            self._check_time()
            for name in distributions.names_in(path):
                is_skipped = name in ("__pycache__", ".git") or name.startswith("..")
                if not is_skipped and (path != imports.STDLIB or imports.is_stdlib(f"{path}/{name}")):
                    yield from self._files(f"{path}/{name}", (*above, (info.st_dev, info.st_ino)))

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError


def of_files(path: str) -> str:
    """The digest of a file or a folder, which no other process needs."""
    return Digests("").of_file(path)


def _is_no_newer(info: os.stat_result, record: os.stat_result) -> bool:
    """Whether the file is untouched since it was installed.

    Unpacking a layer keeps only the mtimes in order, and a copy with its old mtime changes only the ctime.
    """
    return info.st_mtime_ns <= record.st_mtime_ns and info.st_ctime_ns <= record.st_ctime_ns


def _lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
