"""Moves the objects of a volume that SeaweedFS wrote into the built-in store's folder on the same volume.

SeaweedFS itself reads them, on loopback. Renaming its index marks the copy as checked, so a kill at any step loses
nothing, and the next run goes on from there.
"""

import base64
import hashlib
import logging
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import msgspec
import tenacity
import urllib3
from msgspec import Struct

from warmstart.archive.manifest import MAX_OBJECT_BYTES
from warmstart.errors import StoreError, StoreFullError, WarmstartError
from warmstart.stores.directory import DirectoryStore, sync_folder
from warmstart_operator.store.volume import OBJECTS

log = logging.getLogger("warmstart")

_INDEX = "filerldb2"
# What the index is renamed to: after a whole copy, and after one that had to leave objects out.
_COPIED = "filerldb2.copied"
_KEPT = "filerldb2.kept"
# Exists while the store's folder holds nothing but an unfinished copy.
_COPYING = "warmstart.copying"
_ITS_OTHER_FILES = re.compile(r"m\d+|vol_dir\.uuid|([a-z0-9.-]+_)?\d+\.(dat|idx|vif|cpd|cpx|note)")
_BUCKET = "/buckets/warmstart/"
_IS_FOLDER = 1 << 31
_START_SECONDS = 180
_PAUSES = (0, 3, 10)
_BLOCK_BYTES = 4096
_SPARE_BYTES = 8 << 20
_NOTHING_LOST = "Nothing was deleted, and `helm rollback` brings the old store back."


class _Entry(Struct, rename="pascal"):
    full_path: str
    mtime: datetime
    mode: int
    file_size: int
    md5: str | None = None

    @property
    def name(self) -> str:
        """Any other bucket becomes the prefix `buckets/NAME`."""
        return self.full_path.removeprefix(_BUCKET).removeprefix("/")

    def matches(self, data: bytes) -> bool:
        """Whether the data has this object's size and MD5. One that was uploaded in parts has no MD5."""
        digest = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        return len(data) == self.file_size and self.md5 in (None, digest)


class _Page(Struct, rename="pascal"):
    entries: list[_Entry] | None = None


def is_due(root: Path) -> bool:
    return (root / _INDEX).exists()


def migrate(root: Path, weed: Path) -> None:
    """Copies the objects if that is still due, and deletes SeaweedFS's files. `weed` is its program."""
    if is_due(root):
        try:
            with _seaweedfs(root, weed) as filer:
                lost = _copy_all(filer, root)
        except (WarmstartError, OSError, urllib3.exceptions.HTTPError, msgspec.DecodeError) as error:
            free = shutil.disk_usage(root).free >> 20
            raise WarmstartError(
                f"SeaweedFS's objects could not be moved: {error}. The volume has {free} MiB free; if that is too "
                f"little, enlarge its claim, as with `store.size`. {_NOTHING_LOST}"
            ) from error
        for name in lost:
            log.warning("SeaweedFS cannot read %s, so it is left out, and SeaweedFS's files are kept", name)
        (root / _COPYING).unlink(missing_ok=True)
        mark = root / (_KEPT if lost else _COPIED)
        shutil.rmtree(mark, ignore_errors=True)
        (root / _INDEX).rename(mark)
        sync_folder(root)
    if (root / _COPIED).exists():
        for path in [*(each for each in root.iterdir() if _ITS_OTHER_FILES.fullmatch(each.name)), root / _COPIED]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _copy_all(filer: urllib3.HTTPConnectionPool, root: Path) -> list[str]:
    """Returns the names of the objects that SeaweedFS cannot read."""
    if not (root / OBJECTS).exists():
        (root / _COPYING).touch()
    store, entries = DirectoryStore(root / OBJECTS), list(_walk(filer, "/buckets"))
    present = {item.name for item in store.items("")}
    if (root / _COPYING).exists():  # After a rollback, SeaweedFS may have changed or deleted what was copied.
        for name in present - {entry.name for entry in entries}:
            store.delete(name)
        left = [entry for entry in entries if not _is_copied(store, entry)]
    else:  # The built-in store has served from here, and its pins and quarantines come first.
        left = [entry for entry in entries if entry.name not in present]
    needed = sum(entry.file_size + 2 * _BLOCK_BYTES for entry in left) + _SPARE_BYTES
    if needed > shutil.disk_usage(root).free:
        raise StoreFullError(f"the copy needs {(needed >> 20) + 1} MiB")
    log.info("copying %d of SeaweedFS's %d objects", len(left), len(entries))
    # Its volumes come up after its index, so the first reads may fail. Then only what is left has more attempts.
    for pause in _PAUSES:
        time.sleep(pause if left else 0)
        left = [entry for entry in left if not _copy(filer, store, entry)]
    if left and len(left) == sum(bool(entry.file_size) for entry in entries):
        raise StoreError("it can read none of them")
    if list(_walk(filer, "/buckets")) != entries:
        raise StoreError("its listing changed during the copy")
    return [entry.name for entry in left]


def _copy(filer: urllib3.HTTPConnectionPool, store: DirectoryStore, entry: _Entry) -> bool:
    """Returns False if SeaweedFS did not give the object as it was stored."""
    if entry.file_size > MAX_OBJECT_BYTES:  # warmstart did not write it.
        return False
    try:
        data = filer.request("GET", quote(entry.full_path)).data
    except (urllib3.exceptions.ProtocolError, urllib3.exceptions.ReadTimeoutError):
        return False
    if not entry.matches(data):
        return False
    store.put(entry.name, data)
    os.utime(store.path(entry.name), (entry.mtime.timestamp(),) * 2)  # Retention goes by it.
    if (copy := store.get(entry.name, len(data))) is None or copy.data != data:
        raise StoreError(f"the copy of {entry.name} differs from it")
    return True


def _is_copied(store: DirectoryStore, entry: _Entry) -> bool:
    found = store.get(entry.name, MAX_OBJECT_BYTES)
    return found is not None and entry.matches(found.data)


def _walk(filer: urllib3.HTTPConnectionPool, folder: str) -> Iterator[_Entry]:
    """Lists the objects by the index itself, since SeaweedFS's S3 listing can leave some out."""
    after = ""
    while True:
        fields, headers = {"limit": "1000", "lastFileName": after}, {"Accept": "application/json"}
        response = filer.request("GET", quote(folder) + "/", fields=fields, headers=headers)
        if response.status != 200:
            raise StoreError(f"listing {folder} gave HTTP {response.status}")
        if not (entries := msgspec.json.decode(response.data, type=_Page).entries):
            return
        for entry in entries:
            after = entry.full_path.rpartition("/")[2]
            if not entry.mode & _IS_FOLDER:
                yield entry
            elif after != ".uploads":
                yield from _walk(filer, entry.full_path)


@contextmanager
def _seaweedfs(root: Path, weed: Path) -> Iterator[urllib3.HTTPConnectionPool]:
    with ExitStack() as stack:
        parts = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        ports = {part: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for part in parts}
    command = [str(weed), "server", "-dir=.", "-ip=127.0.0.1", "-master.peers=none", "-master.telemetry=false"]
    command += ["-volume.max=100000", "-filer", *(f"-{part}={port}" for part, port in ports.items())]
    filer = urllib3.HTTPConnectionPool("127.0.0.1", ports["filer.port"], timeout=30, retries=False)
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, cwd=root, stdout=output, stderr=output) as server,
    ):
        try:
            tenacity.Retrying(
                retry=tenacity.retry_if_exception(lambda _: server.poll() is None),
                stop=tenacity.stop_after_delay(_START_SECONDS),
                wait=tenacity.wait_fixed(0.2),
                reraise=True,
            )(filer.request, "GET", "/")
            yield filer
        except urllib3.exceptions.HTTPError as error:
            output.seek(max(output.tell() - 500, 0))
            raise StoreError(
                f"it did not answer, and its log ends: {output.read().decode(errors='replace')}"
            ) from error
        finally:
            server.kill()
