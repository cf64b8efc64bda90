"""The kernels that a start with a new key takes from another key's cache."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from warmstart.archive.scanning import ScannedFile
from warmstart_hook.cache import families

_FAMILY_FOLDERS = {folder for family in families.FAMILIES for folder in family.folders}


def keep_only_kernels(tree: Path) -> dict[str, int]:
    """Removes all that may not be lent from a staged tree. Returns how many files each family has left."""
    kept: Counter[str] = Counter()
    for folder, _, names in os.walk(tree, topdown=False):
        family = families.family_of(os.path.relpath(folder, tree) + "/")
        for name in names:
            if family and family.can_be_lent and not families.is_tuning(name):
                kept[family.name] += 1
            else:
                os.unlink(os.path.join(folder, name))
        with suppress(OSError):
            os.rmdir(folder)
    return dict(kept)


def without_unused(files: list[ScannedFile], changed: list[ScannedFile]) -> list[ScannedFile]:
    """Leaves out the borrowed kernels that were never read, or caches would grow with each borrowing.

    `changed` are the files that were not borrowed. A kernel's files share a folder, and stay or go together.
    """
    own = set(changed)
    used = {kernel_of(found) for found in files if found in own or _was_read(found)}
    return [found for found in files if kernel_of(found) in used]


def kernel_of(found: ScannedFile) -> str:
    """The folder that holds a kernel's files, or the file itself if it has no folder of its own."""
    folder = found.path.rpartition("/")[0]
    return found.path if folder in _FAMILY_FOLDERS else folder


def _was_read(found: ScannedFile) -> bool:
    try:
        return os.lstat(f"{found.root}/{found.path}").st_atime_ns != found.mtime_ns
    except OSError:
        return False
