"""Replaces the cache folder. The hook does this and not the agent, since the engine's user owns the files."""

from __future__ import annotations

import glob
import os
import shutil
import sys
import threading
from contextlib import suppress

from warmstart_hook import layout
from warmstart_hook.cache import environment, families, trees
from warmstart_hook.restore import unfinished
from warmstart_hook.shared_dir import SharedDir, new_id

# Their list must fit in one message.
_MOST_OTHERS_FILES = 8000


def begin_afresh(root: str) -> None:
    """Empties the cache for a launch that has it to itself."""
    SharedDir(root).remove(layout.OTHERS_FILES)
    replace(root, None)


def note_others_files(root: str) -> list[str]:
    """Lists what was written before the first start, so that no swap takes it from a process that uses it.

    Returns the families in which that includes a kernel.
    """
    found = trees.paths(os.path.join(root, layout.CACHE))
    SharedDir(root).send(layout.OTHERS_FILES, found[:_MOST_OTHERS_FILES])
    built = (path for path in found if path.endswith(families.KERNEL_SUFFIXES))
    kernels = (
        families.family_of(path) for path in built if not os.path.basename(path).startswith(families.DRIVER_HELPERS)
    )
    return sorted({family.name for family in kernels if family})


def replace(root: str, staged: str | None, *, within_start: bool = False) -> None:
    """Swaps the whole cache for a staged tree or an empty one, so that no partial restore is ever visible."""
    live, trash = os.path.join(root, layout.CACHE), os.path.join(root, layout.TRASH)
    old, new = os.path.join(trash, new_id()), os.path.join(trash, new_id())
    os.makedirs(new)
    if staged:
        os.rename(os.path.join(root, layout.STAGED, staged), new)
    trees.link(live, new, SharedDir(root).receive(layout.OTHERS_FILES) or [])
    if within_start:  # Libraries have made these folders by now, and would not make them again.
        trees.link(live, new, (path for path in trees.paths(live) if path.endswith("/") and _may_be_empty(path)))
    unfinished.set_aside(root)
    with suppress(FileNotFoundError):
        os.rename(live, (None if within_start else _place_to_keep(root)) or old)
    os.rename(new, live)
    _prepare(root, live)
    threading.Thread(target=_delete, args=(root, old), name="warmstart-trash", daemon=True).start()


def _may_be_empty(folder: str) -> bool:
    family = families.family_of(os.path.dirname(folder[:-1]) + "/")
    return not (family and family.required_files)


def _place_to_keep(root: str) -> str | None:
    """Where the present cache goes if the agent has yet to judge or publish it, as when engines start in turn."""
    with suppress(FileNotFoundError), open(os.path.join(root, layout.CACHE, layout.OWNER)) as file:
        owner = file.read()
        return os.path.join(root, layout.KEPT + owner) if _is_needed(root, owner) else None
    return None


def _is_needed(root: str, start: str) -> bool:
    folder = os.path.join(root, layout.STARTS, start)
    return os.path.isdir(folder) and not os.path.exists(os.path.join(folder, layout.RELEASED))


def _delete(root: str, old: str) -> None:
    """Deletes the old cache, and the kept ones that an agent of another user could not."""
    shutil.rmtree(old, ignore_errors=True)
    for kept in glob.glob(os.path.join(glob.escape(root), layout.KEPT + "*")):
        if not _is_needed(root, kept.rpartition("-")[2]):
            shutil.rmtree(kept, ignore_errors=True)


def _prepare(root: str, live: str) -> None:
    for folder in families.VARIABLES.values():
        os.makedirs(os.path.join(live, folder), exist_ok=True)
    for name, family in families.EARLY.items():
        shutil.rmtree(os.path.join(live, family.folders[0]), ignore_errors=True)
        _link(os.path.join(root, name), os.path.join(live, family.folders[0]))
    # Moving a library's cache would hide the image's prebuilt kernels, so they are linked. Links are never published.
    aiter = [environment.original("AITER_JIT_DIR"), *(os.path.join(entry, "aiter", "jit") for entry in sys.path)]
    for folder in filter(None, aiter):
        for module in glob.glob(os.path.join(glob.escape(folder), "*.so")):
            _link(module, os.path.join(live, "aiter", os.path.basename(module)))
    bundled = [os.path.join(entry, "aiter", "jit", "flydsl_cache") for entry in sys.path]
    for folder in filter(None, [environment.original("FLYDSL_RUNTIME_CACHE_DIR"), *bundled]):
        # File by file, so that new kernels can be written beside them.
        for kernel in glob.glob(os.path.join(glob.escape(folder), "*", "*.pkl")):
            _link(kernel, os.path.join(live, "flydsl", os.path.relpath(kernel, folder)))
    base = environment.plain_folder("FLASHINFER_WORKSPACE_BASE") or os.path.expanduser("~")
    cubins = os.path.join(base, ".cache", "flashinfer", "cubins")
    if os.access(cubins, os.W_OK):
        _link(cubins, os.path.join(live, families.FLASHINFER, "cubins"))


def _link(target: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileExistsError):
        os.symlink(target, path)
