"""Notes the code that reaches a process by other ways than an import: libraries, entry points and C++ sources."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from typing import Any

from warmstart_hook.cache import compiling, families
from warmstart_hook.identify import imports

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
ALL_GROUPS = imports.ENTRY_POINTS + "*"
_NINJA_HEADER_BYTES = 16
_MAX_SOURCE_BYTES = 8 << 20

# The compiler commands that this process has run since `note_sources`, each with its folder.
_commands: list[tuple[list[str], str]] = []


@functools.cache
def watch() -> None:
    """Begins to note the native code that this process builds and loads. Call it as the engine is imported."""

    def on_library(_: Any, name: Any, *__: Any, **___: Any) -> None:
        if "/" in os.fsdecode(name):  # A bare name is the system's, such as the node's GPU driver.
            imports.note(os.path.abspath(os.fsdecode(name)))

    def on_command(_: Any, args: Any, *__: Any, cwd: Any = None, **___: Any) -> None:
        _commands.extend(_compiler_commands(compiling.words(args), os.path.abspath(cwd or ".")))

    def on_entry_points(distribution: Any) -> Any:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("importlib."):
            imports.note(ALL_GROUPS)  # The caller picks a group by itself.
        return entry_points.__get__(distribution)

    entry_points = vars(metadata.Distribution)["entry_points"]
    metadata.Distribution.entry_points = property(on_entry_points)  # type: ignore[method-assign, assignment]
    imports.before(ctypes.CDLL, "__init__", on_library)
    imports.before(subprocess.Popen, "__init__", on_command)
    with suppress(AttributeError):  # Python 3.9 cannot select a group.
        selectable = metadata.EntryPoints
        imports.before(selectable, "select", lambda _, group, **__: imports.note(imports.ENTRY_POINTS + group))


def note_libraries(search_path: list[str]) -> None:
    """Notes the installed packages whose libraries this process has mapped, such as NVIDIA's."""
    for library in compiling.libraries():
        for entry in search_path:
            if library.startswith(entry + "/") and entry.endswith("-packages"):
                imports.note(f"{entry}/{library[len(entry) + 1 :].partition('/')[0]}")


def note_sources(is_counted: Callable[[str], bool]) -> None:
    """Notes what this process has given to a compiler."""
    scanned: set[tuple[str, ...]] = set()
    while _commands:
        for source in _sources(*_commands.pop(), is_counted, scanned):
            imports.note(source)


def ninja_inputs(cache: str) -> set[str]:
    """The sources and headers of all that ninja has built in the cache, as its own records list them."""
    found: set[str] = set()
    for top in {folder for family in families.FAMILIES if not family.torch_compile for folder in family.folders}:
        for folder, _, names in os.walk(os.path.join(cache, top)):
            if ".ninja_deps" in names:
                with open(os.path.join(folder, ".ninja_deps"), "rb") as file:
                    found.update(os.path.normpath(os.path.join(folder, path)) for path in _ninja_paths(file.read()))
    return found


def _ninja_paths(data: bytes) -> Iterator[str]:
    """Each record begins with its size. Without the top bit, it is a padded path and a checksum."""
    at = _NINJA_HEADER_BYTES
    while at + 4 <= len(data):
        (size,) = struct.unpack_from("<I", data, at)
        if not size >> 31:
            yield os.fsdecode(data[at + 4 : at + size].rstrip(b"\0"))
        at += 4 + (size & 0x7FFFFFFF)


def _compiler_commands(words: list[str], cwd: str) -> Iterator[tuple[list[str], str]]:
    """Finds the compilers in a command, also behind a launcher such as `ccache`, or in a shell's line."""
    if len(words) > 2 and words[1] == "-c" and words[0].endswith("sh"):
        words = compiling.words(words[2])
    for at, word in enumerate(words):
        if at and words[at - 1] == "cd":
            cwd = os.path.join(cwd, word.strip("'\";"))
        elif compiling.is_compiler([word]):
            yield words[at:], cwd


def _sources(
    command: list[str], cwd: str, is_counted: Callable[[str], bool], scanned: set[tuple[str, ...]]
) -> list[str]:
    """The files on a compiler's command line, and the headers that they include from its `-I` folders."""
    pairs = list(zip(command, command[1:]))
    given = [word[2:] for word in command if word.startswith("-I")] + [b for a, b in pairs if a in ("-I", "-isystem")]
    folders = [os.path.normpath(os.path.join(cwd, folder)) for folder in given if folder]
    # The headers of a source that counts already do too, unless a folder lies elsewhere.
    are_counted = all(map(is_counted, folders))
    found: list[str] = []

    def add(*parts: str) -> None:
        path = os.path.normpath(os.path.join(cwd, *parts))
        if (path, *folders) not in scanned and os.path.isfile(path):
            found.append(path)
        scanned.add((path, *folders))

    for flag, word in pairs:
        if flag not in (*compiling.OUTPUT_FLAGS, "-MF"):
            add(word)
    for source in found:
        if not (are_counted and is_counted(source)):
            with suppress(OSError), open(source, "rb") as file:
                for name in _INCLUDE.findall(file.read(_MAX_SOURCE_BYTES)):
                    for folder in (os.path.dirname(source), *folders):
                        add(folder, os.fsdecode(name))
    return found
