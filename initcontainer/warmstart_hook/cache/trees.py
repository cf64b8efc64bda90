"""Lists a cache's files, and gives them to another cache without copying them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress


def paths(tree: str) -> list[str]:
    """Its files and folders, without symlinks. Each is relative, and a folder's ends with a slash."""
    found = []
    for folder, _, names in os.walk(tree):
        within = folder[len(tree) + 1 :] + "/" * (folder != tree)
        found += [within, *(within + name for name in names if not os.path.islink(os.path.join(folder, name)))]
    return found[1:]


def link(source: str, target: str, chosen: Iterable[str]) -> None:
    """Makes hard links, and folders. It leaves alone what the target has, and skips what the source has lost."""
    for path in chosen:
        with suppress(OSError):
            os.makedirs(os.path.dirname(os.path.join(target, path)), exist_ok=True)
            if not path.endswith("/"):
                os.link(os.path.join(source, path), os.path.join(target, path))
