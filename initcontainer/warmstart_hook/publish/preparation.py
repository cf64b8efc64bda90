"""Prepares what the agent cannot from its own container: the files' modes, and the packages that may be shared."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from warmstart_hook import adapter, layout
from warmstart_hook.cache import families
from warmstart_hook.identify import code
from warmstart_hook.identify.inspection import Inspector
from warmstart_hook.restore import bytecode
from warmstart_hook.shared_dir import SharedDir


def make_readable(root: str) -> None:
    """Lets an agent of another user read what the engine wrote. The folder is private to the pod."""
    for top in (layout.CACHE, *families.EARLY):
        for folder, _, files in os.walk(os.path.join(root, top)):
            for path, bits in [(folder, 0o055), *((os.path.join(folder, name), 0o044) for name in files)]:
                with suppress(OSError):
                    mode = os.lstat(path).st_mode
                    if mode & bits != bits and not stat.S_ISLNK(mode):
                        os.chmod(path, stat.S_IMODE(mode) | bits)


def list_shared_packages(root: str, inspector: Inspector) -> None:
    """Says whose bytecode may be published, if any was compiled. A user's own packages are not among them."""
    shared = SharedDir(root)
    if not shared.has(layout.SHARED_PACKAGES) and shared.folder(layout.BYTECODE).names():
        engines = [engine.package for engine in adapter.engines()]
        paths = code.engine_dependencies(inspector.baseline, inspector.digests(), engines)
        shared.write(layout.SHARED_PACKAGES, " ".join(map(bytecode.package_id, paths)).encode())
