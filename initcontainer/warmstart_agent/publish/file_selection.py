"""Chooses the files that may leave the pod."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from warmstart.archive.scanning import ScannedFile, scan
from warmstart.errors import FileChangedError
from warmstart.policy import Limits
from warmstart_hook import layout
from warmstart_hook.cache import families
from warmstart_hook.cache.families import FOLDERS, KERNEL_SUFFIXES, family_of
from warmstart_hook.identify.flattening import matcher
from warmstart_hook.shared_dir import SharedDir

T = TypeVar("T")
_PRIVATE = matcher(families.PRIVATE_NAMES)
_QUIET_SECONDS = 0.5
_MAKE_READABLE_SECONDS = 5.0


def shareable(tree: Path, limits: Limits, *, single_rank: bool, ranks_agree: bool = False) -> list[ScannedFile]:
    """The files of all families that are safe to share."""

    def wanted(path: str, is_folder: bool) -> bool:
        if _PRIVATE.match(path.rpartition("/")[2]):
            return False
        family = family_of(path + "/" if is_folder else path)
        if family is None:
            return is_folder and any(folder.startswith(path + "/") for folder, _ in FOLDERS)
        deadlocks = family.single_rank or (family.ranks_agree and not ranks_agree)
        return not family.early_suffix and (single_rank or not deadlocks)

    return _complete(scan(str(tree), limits, wanted).files)


def unshared_kernels(tree: Path, limits: Limits) -> list[ScannedFile]:
    """Kernels in folders of the cache that no family names."""

    def wanted(path: str, is_folder: bool) -> bool:
        if _PRIVATE.match(path.rpartition("/")[2]) or family_of(path + "/"):
            return False
        return is_folder or path.endswith(KERNEL_SUFFIXES)

    return scan(str(tree), limits, wanted).files


def describe(compiled: list[ScannedFile]) -> list[str]:
    """A phrase for the user about each family or other folder."""
    counts = Counter(
        f"of {family.name}" if (family := family_of(found.path)) else f"in {_top(found)}, which is not shared"
        for found in compiled
    )
    return [f"{count} file{'s' * (count > 1)} {where}" for where, count in counts.most_common()]


def settled(list_files: Callable[[], list[ScannedFile]]) -> list[ScannedFile]:
    """The files, once none has changed for a moment."""
    for _ in range(10):
        files = list_files()
        now = time.time()
        if not any(abs(now - found.mtime_ns / 1e9) < _QUIET_SECONDS for found in files):
            return files
        time.sleep(_QUIET_SECONDS)
    raise FileChangedError("the engine is still writing to its cache")


def with_access(start: SharedDir, action: Callable[[], T]) -> T:
    """Runs the action. If this user may not read a file, asks the hook to fix that, and runs it again."""
    try:
        return action()
    except PermissionError:
        start.write(layout.MAKE_READABLE, b"")
        deadline = time.monotonic() + _MAKE_READABLE_SECONDS
        while start.has(layout.MAKE_READABLE) and time.monotonic() < deadline:
            time.sleep(0.02)
        return action()


def _top(found: ScannedFile) -> str:
    return "/".join([found.root, *found.path.split("/")[:-1][:2]])


def _complete(files: list[ScannedFile]) -> list[ScannedFile]:
    """Leaves out what a compiler has half written: empty kernels, and folders that lack a required file."""
    files = [found for found in files if found.size or not found.path.endswith(KERNEL_SUFFIXES)]
    names = defaultdict(set)
    for found in files:
        folder, _, name = found.path.rpartition("/")
        names[folder].add(name)
    partial = {
        f for f, held in names.items() if (family := family_of(f + "/")) and not held.issuperset(family.required_files)
    }
    return [found for found in files if found.path.rpartition("/")[0] not in partial]
