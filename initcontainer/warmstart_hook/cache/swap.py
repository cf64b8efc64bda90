"""Replaces the cache folder. The hook does this and not the agent, since the engine's user owns the files."""

from __future__ import annotations

import glob
import os
import shutil
import stat
import sys
import threading
from contextlib import suppress

from warmstart_hook import layout
from warmstart_hook.cache import environment, families
from warmstart_hook.shared_dir import new_id


def replace(root: str, staged: str | None, *, keep_folders: bool = False, may_keep: bool = True) -> None:
    """Swaps the whole cache for a staged tree or an empty one, so that no partial restore is ever visible."""
    live, trash = os.path.join(root, layout.CACHE), os.path.join(root, layout.TRASH)
    old = os.path.join(trash, new_id())
    os.makedirs(trash, exist_ok=True)
    kept = _place_to_keep(root) if may_keep else None
    with suppress(FileNotFoundError):
        os.rename(live, kept or old)
    try:
        if staged:
            os.rename(os.path.join(root, layout.STAGED, staged), live)
    finally:
        _prepare(root, live)
        if keep_folders:  # Libraries made these folders at import, and would not make them again.
            with suppress(OSError):
                for folder, _, _ in os.walk(old):
                    os.makedirs(os.path.join(live, os.path.relpath(folder, old)), exist_ok=True)
        threading.Thread(target=_delete, args=(root, old), name="warmstart-trash", daemon=True).start()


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
    """Also the kept caches that an agent of another user could not delete."""
    shutil.rmtree(old, ignore_errors=True)
    for kept in glob.glob(os.path.join(glob.escape(root), layout.KEPT + "*")):
        if not _is_needed(root, kept.rpartition("-")[2]):
            shutil.rmtree(kept, ignore_errors=True)


def families_with_kernels(root: str) -> list[str]:
    """The families that hold a compiled kernel. A symlink does not count."""
    live, found = os.path.join(root, layout.CACHE), set()
    for folder, _, files in os.walk(live):
        for path in (os.path.join(folder, name) for name in files if name.endswith(families.KERNEL_SUFFIXES)):
            family = families.family_of(os.path.relpath(path, live))
            if family and not os.path.islink(path):
                found.add(family.name)
    return sorted(found)


def make_readable(root: str) -> None:
    """Lets an agent of another user read what the engine wrote. The folder is private to the pod."""
    for top in (layout.CACHE, *families.EARLY):
        for folder, _, files in os.walk(os.path.join(root, top)):
            for path, bits in [(folder, 0o055), *((os.path.join(folder, name), 0o044) for name in files)]:
                with suppress(OSError):
                    mode = os.lstat(path).st_mode
                    if mode & bits != bits and not stat.S_ISLNK(mode):
                        os.chmod(path, stat.S_IMODE(mode) | bits)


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
    base = environment.original("FLASHINFER_WORKSPACE_BASE") or os.path.expanduser("~")
    cubins = os.path.join(base, ".cache", "flashinfer", "cubins")
    if os.access(cubins, os.W_OK):
        _link(cubins, os.path.join(live, families.FLASHINFER, "cubins"))


def _link(target: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileExistsError):
        os.symlink(target, path)
