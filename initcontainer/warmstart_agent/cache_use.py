"""What the file system shows of an engine's use of its cache, even after the engine has crashed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from warmstart_hook.cache import families
from warmstart_hook.factors.flattening import matcher

_LOCKS_AND_LOGS = matcher(families.PRIVATE_NAMES)


def keeps_access_times(folder: Path) -> bool:
    return not os.statvfs(folder).f_flag & os.ST_NOATIME


def was_read(tree: Path) -> bool | None:
    """A restored file's access time is its mtime until it is read. None if the file system keeps no access times."""
    if not keeps_access_times(tree.parent):
        return None
    return any(info.st_atime_ns > info.st_mtime_ns for info in _files(tree))


def last_written_ns(tree: Path) -> int:
    """Locks and logs do not count, since a process that only waits may touch them."""
    return max((info.st_ctime_ns for info in _files(tree)), default=0)


def _files(tree: Path) -> Iterator[os.stat_result]:
    for folder, _, names in os.walk(tree):
        for name in names if folder != str(tree) else ():
            with suppress(OSError):
                if not _LOCKS_AND_LOGS.match(name) and not os.path.islink(path := os.path.join(folder, name)):
                    yield os.lstat(path)
