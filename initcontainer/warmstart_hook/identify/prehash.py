"""Hashes code in a helper process while the engine imports. A thread would spend its time waiting for the GIL."""

from __future__ import annotations

import functools
import glob
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.machinery import PathFinder

from warmstart_hook import layout
from warmstart_hook.identify import imports, native_code
from warmstart_hook.identify.digests import Digests

_HOOK = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_MAIN = "import sys; sys.path.append(sys.argv[1]); from warmstart_hook.identify import prehash; prehash.main()"
# Names the folder of the results, which a launch's processes inherit.
_FOLDER_VARIABLE = "WARMSTART_DIGESTS"
_KEPT_SECONDS = 3600


@functools.cache
def folder(root: str) -> str:
    """Where this launch keeps its digests. Only a worker of `multiprocessing` shares those of its parent."""
    if not (is_spawned() and _FOLDER_VARIABLE in os.environ):
        os.environ[_FOLDER_VARIABLE] = os.urandom(8).hex()
    return os.path.join(root, layout.DIGESTS, os.environ[_FOLDER_VARIABLE])


def is_spawned() -> bool:
    return "from multiprocessing." in "".join(getattr(sys, "orig_argv", [])[-2:])


def remove_old(root: str) -> None:
    """Deletes the digests of earlier launches. A recent folder may be that of a process which is still importing."""
    for each in glob.glob(os.path.join(glob.escape(root), layout.DIGESTS, "*")):
        with suppress(OSError):
            if each != folder(root) and os.stat(each).st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(each)


def search_path(root: str) -> list[str]:
    """Python's path, without the hook's folder."""
    entries = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    return list(dict.fromkeys(entry for entry in entries if not entry.startswith(root + "/")))


def begin(root: str) -> None:
    """Starts a helper for what is loaded so far, and for what the agent expects. What it misses is hashed later."""
    native_code.note_libraries(search_path(root))
    paths = [item for item in imports.noted.copy() if item.startswith("/") and not item.startswith(root + "/")]
    work = [folder(root), search_path(root), paths, os.path.join(root, layout.EXPECTED_INPUTS)]
    with suppress(OSError):
        helper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _MAIN, _HOOK, json.dumps(work)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=helper.wait, name="warmstart-prehash", daemon=True).start()


def main() -> None:
    results, search, paths, expected = json.loads(sys.argv[2])
    digests = Digests(results)
    for entry in search:
        digests.index(entry)
    for path in (imports.STDLIB, *paths):
        digests.of(path)
    with open(expected) as file:
        for name in filter(str.isidentifier, json.load(file)):
            for path in locations(PathFinder.find_spec(name, search)):
                if not imports.is_stdlib(path):
                    digests.of(path)


def locations(spec: object) -> list[str]:
    """The folders of the package that an import spec describes, or its one file."""
    folders = getattr(spec, "submodule_search_locations", None) or []
    # Iterating over a namespace package's folders would search today's path again.
    found = list(getattr(folders, "_path", folders)) or [getattr(spec, "origin", None)]
    return [path for path in found if isinstance(path, str) and path.startswith("/")]
