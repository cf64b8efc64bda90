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

# Lies in the cache of a cold start until that has finished: a digest of its factors, and its first count of kernels.
_NOTE = ".unfinished"
_NOT_KEPT = matcher([*families.PRIVATE_NAMES, *families.TUNING_NAMES])
# Of a 64-bit ELF file: where its table of sections begins, and the size and number of that table's entries.
_ELF_HEADER = struct.Struct("<4s36xQ10xHH")


def begin(root: str, factors: dict[str, str]) -> None:
    """Gives a cold start the kernels of an unfinished one with the same factors, if that one compiled any."""
    live, earlier = os.path.join(root, layout.CACHE), os.path.join(root, layout.UNFINISHED)
    digest = hashlib.sha256(ascii(sorted(factors.items())).encode()).hexdigest()
    with suppress(OSError, ValueError, TypeError):
        (theirs, began_with), files = SharedDir(earlier).receive(_NOTE), _finished(earlier)
        if theirs == digest and _count(files) > began_with:
            trees.link(earlier, live, files)
    shutil.rmtree(earlier, ignore_errors=True)
    SharedDir(live).send(_NOTE, [digest, _count(_finished(live))])


def end(root: str) -> None:
    """Says that the start has finished."""
    with suppress(OSError):
        SharedDir(os.path.join(root, layout.CACHE)).remove(_NOTE)


def set_aside(root: str) -> None:
    """Moves the cache to where `begin` looks, if its start did not finish."""
    live, earlier = os.path.join(root, layout.CACHE), os.path.join(root, layout.UNFINISHED)
    if os.path.exists(os.path.join(live, _NOTE)):
        shutil.rmtree(earlier, ignore_errors=True)
        with suppress(OSError):
            os.rename(live, earlier)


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
