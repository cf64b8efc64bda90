"""The folder that stands in for a pod's emptyDir. Its path is part of the key, so the same few paths are reused."""

import fcntl
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warmstart.errors import UsageError, WarmstartError
from warmstart_cli.output import note
from warmstart_cli.running import mounts
from warmstart_hook import layout
from warmstart_hook.restore import unfinished
from warmstart_hook.shared_dir import SharedDir

_LOCK = ".warmstart.lock"
_NETWORKED = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "wekafs")


@contextmanager
def claim(chosen: Path | None) -> Iterator[Path]:
    """Yields a folder that no other invocation uses: the chosen one, or this user's first free one."""
    for folder in [chosen.resolve()] if chosen else _slots():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (folder / _LOCK).exists() and set(os.listdir(folder)) - {_LOCK, "lost+found"}:
            raise UsageError(f"{folder} holds other files; give --workdir a new or empty folder")
        _close_to_others(folder)
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            raise WarmstartError(
                f"{folder} is mounted noexec, where kernels cannot be loaded; choose another --workdir"
            )
        with (folder / _LOCK).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if _is_in_use(folder):
                continue
            _wipe(folder)
            try:
                yield folder if chosen else _at_first_path(folder)
            finally:
                if not _is_in_use(folder):
                    _wipe(folder)
            return
    raise WarmstartError(f"another `warmstart run` uses {chosen}, or an engine that one left running")


def network_file_system(folder: Path, table: str) -> str:
    """The type of the folder's file system, if it is a networked one. Compilers sometimes fail on those."""
    listed = (line.split() for line in table.splitlines())
    kinds = {Path(place.replace("\\040", " ")): kind for _, place, kind, *_ in listed}
    kind = next((kinds[place] for place in (folder, *folder.parents) if place in kinds), "")
    return kind if kind.startswith(_NETWORKED) else ""


def _close_to_others(folder: Path) -> None:
    """The engine loads code from there, so no other user may write into it, or put another folder in its place."""
    for place in (folder, *folder.parents):
        info = place.stat()
        is_open = place != folder and info.st_mode & stat.S_IWOTH and not info.st_mode & stat.S_ISVTX
        if is_open or (place == folder and info.st_uid != os.geteuid()):
            raise WarmstartError(f"other users can write to {place}, and so could add code; choose another --workdir")
    folder.chmod(0o700)


def _slots() -> Iterator[Path]:
    parent = Path(f"/var/tmp/warmstart-{os.getuid()}")
    parent.mkdir(mode=0o700, exist_ok=True)
    info = parent.lstat()
    if info.st_uid != os.getuid() or not stat.S_ISDIR(info.st_mode) or info.st_mode & 0o077:
        raise WarmstartError(f"{parent} is not a private folder of yours; remove it, or pass --workdir")
    return (parent / str(number) for number in itertools.count())


def _at_first_path(folder: Path) -> Path:
    """Lets a second run see its own folder at the first one's path, so that both have the same keys."""
    first = folder.with_name("0")
    if folder == first or mounts.bind_privately(folder, first):
        return first
    note(f"another run has {first} and this machine allows no private mount, so this one has other keys")
    return folder


def _is_in_use(folder: Path) -> bool:
    """Whether an engine that a command left running in the background still uses the folder."""
    with suppress(FileNotFoundError):
        return SharedDir(str(folder / layout.SHARED)).is_held(layout.USERS)
    return False


def _wipe(folder: Path) -> None:
    """Deletes all but the journals, with their marks, and the kernels of a cold start that did not finish."""
    shared = folder / layout.SHARED
    unfinished.set_aside(str(shared))
    for path in [folder / layout.PRIVATE, *(each for each in shared.glob("*") if each.name != layout.UNFINISHED)]:
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
