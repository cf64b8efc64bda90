"""Keeps the bytecode that an image lacks. Python gets here only for a module that has no valid .pyc.

Each file is named by its package and by the source that it was compiled from, so no other source can find it. It needs
no writable site-packages, and ignores PYTHONDONTWRITEBYTECODE. Every Python process in the pod imports this.
"""

from __future__ import annotations

import _imp
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader

from warmstart_hook import layout
from warmstart_hook.identify import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CHECKSUM_BYTES = 8


def install(root: str) -> None:
    """Wraps Python's compiler, unless a tool has replaced that, as one that instruments imports does."""
    original, compile_source = SourceFileLoader.source_to_code, compile
    if not getattr(original, "__module__", "").endswith("_external") or hasattr(compile_source, "__code__"):
        return
    restored, local = os.path.join(root, layout.FROM_BUILD, layout.BYTECODE), os.path.join(root, layout.BYTECODE)

    def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        is_plain = isinstance(path, str) and isinstance(data, bytes) and compile is compile_source and not options
        if not is_plain or path.startswith(root + "/") or not isinstance(getattr(loader, "name", None), str):
            return original(loader, data, path, *more, **options)
        package = imports.STDLIB if imports.is_stdlib(path) else imports.package_root(loader.name, path)
        source = ascii((sys.version, sys.flags.optimize, path, more)).encode() + data
        name = f"{package_id(package)}-{(_imp.source_hash(1, source) + _imp.source_hash(2, source)).hex()}"
        code = _load(restored, name) or _load(local, name)
        if code is None:
            code = original(loader, data, path, *more)
            _save(local, name, marshal.dumps(code))
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def package_id(path: str) -> str:
    return _imp.source_hash(1, os.fsencode(path)).hex()


def _checksum(name: str, data: bytes) -> bytes:
    return _imp.source_hash(3, name.encode() + data)


def _load(folder: str, name: str) -> Any:
    """Damaged bytecode could crash the interpreter, so it is checked before it is read."""
    try:
        with open(os.path.join(folder, name), "rb") as file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        return marshal.loads(data) if checksum == _checksum(name, data) else None
    except (OSError, EOFError, ValueError, TypeError):
        return None


def _save(folder: str, name: str, data: bytes) -> None:
    draft = os.path.join(folder, f"{name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(_checksum(name, data) + data)
        os.rename(draft, os.path.join(folder, name))
    except OSError:
        pass  # The next process compiles it again.
