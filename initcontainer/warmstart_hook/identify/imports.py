"""Notes the code that this process looks for and loads. Every Python process in the pod imports this.

Each note is an *input*: a top-level module's name, a path, ENTRY_POINTS followed by a group, or SEARCHED followed by
a folder on Python's path.
"""

from __future__ import annotations

import io
import os
import sys
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ENTRY_POINTS = "entry-points:"
SEARCHED = "searched:"
STDLIB = os.path.dirname(os.__file__)
MAX_LOG_BYTES = 16 << 20
# Names the file to which a worker, and every process that it starts, appends its inputs.
_LOG_VARIABLE = "WARMSTART_INPUTS_LOG"
_NOT_STDLIB = (f"{STDLIB}/site-packages", f"{STDLIB}/dist-packages")

noted: set[str] = set()
_entries: set[str] = set()


def install() -> None:
    _entries.update(["", *sys.path])
    for name, module in list(sys.modules.items()):  # Those that .pth files have imported.
        note(package_root(name, attribute(module, "__file__") or ""))
    sys.meta_path.insert(0, _NotingFinder())
    for loader in (SourceFileLoader, SourcelessFileLoader):
        before(loader, "get_code", lambda self, *_, **__: note(package_root(self.name, self.path)))
    before(ExtensionFileLoader, "create_module", lambda self, *_: note(package_root(self.name, self.path)))
    before(io, "open_code", lambda path: note(os.path.abspath(path)))  # As `runpy` reads a script.


def note(item: str) -> None:
    if item and item not in noted and not is_stdlib(item):
        noted.add(item)
        _log([item])


def log_to(path: str) -> None:
    """Appends the inputs of this process and its children to that file, those so far included."""
    os.environ[_LOG_VARIABLE] = path
    _log(list(noted))


def package_root(name: str, path: str) -> str:
    """The folder of a module's top-level package. If it has none, or does not lie in it, the module's own file."""
    folder, _, file = path.rpartition("/")
    stem, tail = file.partition(".")[0], "/" + name.replace(".", "/")
    place = folder if stem == "__init__" else f"{folder}/{stem}"
    if place.endswith(tail) and (stem == "__init__" or "." in name):
        path = f"{place[: -len(tail)]}/{name.partition('.')[0]}"
    return path and os.path.abspath(path)


def is_stdlib(path: str) -> bool:
    return path.startswith(STDLIB + "/") and not path.startswith(_NOT_STDLIB)


def attribute(module: object, name: str) -> Any:
    """Reads a module's attribute without `getattr`, which would make a lazy module import something."""
    try:
        return object.__getattribute__(module, "__dict__").get(name)
    except AttributeError:
        return None


def before(owner: Any, name: str, action: Callable[..., None]) -> None:
    """Wraps a function, so that `action` gets its arguments first. An error in `action` never reaches the caller."""
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **options: Any) -> Any:
        try:  # noqa: SIM105 - contextlib would slow every process in the pod.
            action(*arguments, **options)
        except Exception:
            pass  # The arguments are odd, and the function itself will say so.
        return original(*arguments, **options)

    wrapper.__name__, wrapper.__wrapped__ = name, original  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)


def _log(items: list[str]) -> None:
    try:
        with open(
            os.environ[_LOG_VARIABLE], "r+b", opener=lambda path, flags: os.open(path, flags | os.O_APPEND)
        ) as log:
            if os.fstat(log.fileno()).st_size < MAX_LOG_BYTES:
                log.write(b"".join(os.fsencode(item) + b"\0" for item in items))
    except (KeyError, OSError):
        pass  # This process belongs to no start, or to one that is over.


class _NotingFinder:
    """An import finder that finds nothing. It also sees the modules that are looked for in vain."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.isidentifier():
            note(name)
            for entry in sys.path:
                if isinstance(entry, str) and entry not in _entries:
                    _entries.add(entry)
                    note(SEARCHED + os.path.abspath(entry))
