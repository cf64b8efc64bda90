"""Decides, as an engine is imported, whether warmstart or the user owns its cache folders.

It cannot wait for the key, since some libraries fix their folder as they are imported.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from warmstart_hook import adapter, layout
from warmstart_hook.adapter import Engine, SkipError
from warmstart_hook.cache import environment, families
from warmstart_hook.process import command_line
from warmstart_hook.shared_dir import SharedDir

_LEAST_FREE_BYTES = 1 << 30

# Why this process keeps its own folders. None if it does not.
skip: SkipError | None = None


def decide(root: str, engine: Engine | None) -> None:
    """Redirects this process's caches, or sets `skip`. A child keeps the folders that its parent has."""
    global skip
    try:
        if engine:
            engine.check_launch()
        if not environment.is_redirected(root):
            _check_folders(root, engine)
            if not os.path.exists(os.path.join(root, layout.LOADS_NOTHING)):
                environment.redirect(root, layout.CACHE)
    except SkipError as error:
        skip = error
        environment.restore()


def _check_folders(root: str, engine: Engine | None) -> None:
    if shutil.disk_usage(root).free < _LEAST_FREE_BYTES:
        raise SkipError("small-disk")
    if os.environ.get(layout.OWN_CACHE_VARIABLE) == "off":
        return
    shared = SharedDir(root)
    if engine and adapter.is_command(engine.precompile_command, command_line()):
        shared.write(layout.PRECOMPILED, b"")
    if shared.has(layout.PRECOMPILED):
        raise SkipError("own-cache", "a command in this container compiles ahead of the start")
    for folder in _baked_folders(engine):
        with suppress(OSError):
            if os.listdir(folder) and (not os.access(folder, os.W_OK) or _is_in_image(folder)):
                raise SkipError("own-cache")


def _baked_folders(engine: Engine | None) -> Iterator[str]:
    """Where the caches that users fill ahead of time would lie without warmstart."""
    if engine:
        baked = filter(engine.is_baked, (*engine.families, *families.COMMON))
    else:
        baked = filter(lambda family: family.torch_compile, families.FAMILIES)
    for family in baked:
        for variable, ours in family.variables.items():
            if theirs := environment.plain_folder(variable):
                yield from (os.path.expanduser(theirs) + folder[len(ours) :] for folder in family.folders)


def _is_in_image(folder: str) -> bool:
    """Whether it lies in a container's root file system, and is older than the container."""
    # Docker makes the first file once. Every runtime mounts the second, but may write it again at a restart.
    made = "/.dockerenv" if os.path.exists("/.dockerenv") else "/etc/hostname"
    info, root = os.stat(folder), os.stat("/")
    is_container = made == "/.dockerenv" or os.stat(made).st_dev != root.st_dev
    return is_container and info.st_dev == root.st_dev and info.st_mtime < os.stat(made).st_mtime
