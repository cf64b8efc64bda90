"""Keeps the finished kernels of a cold start that did not finish, so that a long first compile makes progress.

Its graphs are dropped, since a half-written one crashes every later start.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import struct
from contextlib import suppress

from warmstart_hook import layout
from warmstart_hook.cache import families, trees
from warmstart_hook.identify.flattening import matcher
from warmstart_hook.shared_dir import SharedDir

# Lies in the cache of a cold start until that has finished: a digest of its factors, its first count of kernels, and
# when the first start whose kernels it holds was launched.
_NOTE = ".unfinished"
_MOST_KEPT = 3
_NOT_KEPT = matcher([*families.PRIVATE_NAMES, *families.TUNING_NAMES])
# Of a 64-bit ELF file: where its table of sections begins, and the size and number of that table's entries.
_ELF_HEADER = struct.Struct("<4s36xQ10xHH")


def begin(root: str, factors: dict[str, str], launched_at: float) -> float | None:
    """Gives a cold start the kernels of an unfinished one with the same factors, if that one compiled any.

    Returns when the first of them may have been compiled, or None if there are none.
    """
    digest, since = hashlib.sha256(ascii(sorted(factors.items())).encode()).hexdigest(), None
    live, earlier = os.path.join(root, layout.CACHE), os.path.join(root, layout.UNFINISHED, digest)
    with suppress(OSError, ValueError, TypeError):
        (_, began_with, at), files = SharedDir(earlier).receive(_NOTE), _finished(earlier)
        if _count(files) > began_with:
            trees.link(earlier, live, files)
            since = at
    shutil.rmtree(earlier, ignore_errors=True)
    SharedDir(live).send(_NOTE, [digest, _count(_finished(live)), since or launched_at])
    return since


def end(root: str) -> None:
    """Says that the start has finished."""
    with suppress(OSError):
        SharedDir(os.path.join(root, layout.CACHE)).remove(_NOTE)


def set_aside(root: str) -> None:
    """Moves the cache to where `begin` looks, if its start did not finish."""
    live, kept = os.path.join(root, layout.CACHE), os.path.join(root, layout.UNFINISHED)
    with suppress(OSError, ValueError, TypeError):
        digest = os.path.basename(SharedDir(live).receive(_NOTE)[0])
        os.makedirs(kept, exist_ok=True)
        by_age = sorted(os.scandir(kept), key=lambda each: each.stat().st_mtime)
        for path in (os.path.join(kept, digest), *(each.path for each in by_age[: 1 - _MOST_KEPT])):
            shutil.rmtree(path, ignore_errors=True)
        os.rename(live, os.path.join(kept, digest))


def _finished(tree: str) -> list[str]:
    def is_kept(path: str) -> bool:
        family, folder = families.family_of(path), os.path.dirname(os.path.join(tree, path))
        if not family or family.torch_compile or family.single_rank or family.ranks_agree or path.endswith("/"):
            return False
        is_complete = all(_is_whole(os.path.join(folder, name)) for name in family.required_files)
        return is_complete and not any(map(_NOT_KEPT.match, path.split("/"))) and _is_whole(os.path.join(tree, path))

    return list(filter(is_kept, trees.paths(tree)))


def _count(files: list[str]) -> int:
    return sum(path.endswith(families.KERNEL_SUFFIXES) for path in files)


def _is_whole(path: str) -> bool:
    """Whether the file has content and, if it is an ELF file, does not end before its last table does."""
    try:
        with open(path, "rb") as file:
            head, size = file.read(_ELF_HEADER.size), os.fstat(file.fileno()).st_size
    except OSError:
        return False
    magic, table, entry_size, entries = _ELF_HEADER.unpack(head.ljust(_ELF_HEADER.size, b"\xff"))
    return size > 0 and (magic != b"\x7fELF" or table + entry_size * entries <= size)
