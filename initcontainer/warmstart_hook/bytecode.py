"""Shares the bytecode that an image lacks. Python gets here only for a module that has no valid .pyc.

Each file is named by the source that it was compiled from, so no other source can find it. It needs no writable
site-packages, and ignores PYTHONDONTWRITEBYTECODE. Every Python process in the pod imports this.
"""

from __future__ import annotations

import _imp
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader

from warmstart_hook import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(root: str) -> None:
    """Only installed packages and the standard library count. A user's own script may hold a secret."""
    original, library = SourceFileLoader.source_to_code, os.path.dirname(os.__file__) + os.sep
    restored, local = os.path.join(root, layout.FROM_BUILD, layout.BYTECODE), os.path.join(root, layout.BYTECODE)

    def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        is_installed = isinstance(path, str) and (path.startswith(library) or "-packages/" in path)
        if options or not is_installed or not isinstance(data, bytes):
            return original(loader, data, path, *more, **options)
        source = repr((sys.version, sys.flags.optimize, path, more)).encode() + data
        name = (_imp.source_hash(1, source) + _imp.source_hash(2, source)).hex()
        code = _load(restored, name) or _load(local, name)
        if code is None:
            code = original(loader, data, path, *more)
            _save(local, name, marshal.dumps(code))
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def _load(folder: str, name: str) -> Any:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return marshal.loads(file.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None


def _save(folder: str, name: str, data: bytes) -> None:
    draft = os.path.join(folder, f"{name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(data)
        os.rename(draft, os.path.join(folder, name))
    except OSError:
        pass  # The next process compiles it again.
