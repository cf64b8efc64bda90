"""Has a helper process compute `importlib.metadata.packages_distributions` while torch is imported.

That reads the metadata of all that is installed, and Transformers calls it in each of a server's processes.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

_PROGRAM = """
import json, os, sys
from importlib import metadata
file, sys.path[:] = sys.argv[1], sys.argv[2:]
with open(file + ".tmp", "w") as draft:
    json.dump([sys.argv[2:], metadata.packages_distributions()], draft)
os.rename(file + ".tmp", file)
"""


def begin(file: str) -> subprocess.Popen[bytes]:
    line = [sys.executable, "-I", "-S", "-c", _PROGRAM, file, *sys.path]
    return subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def answer_first_call(file: str) -> None:
    """The next call gets the helper's result, if that is there and is for the same path and finders."""
    original = getattr(metadata, "packages_distributions", None)

    def packages_distributions() -> object:
        nonlocal file
        assert original
        source, file = file, os.devnull
        finders = [each for each in sys.meta_path if hasattr(each, "find_distributions")]
        with suppress(OSError, ValueError), open(source) as opened:
            path, found = json.load(opened)
            if path == sys.path and len(finders) == 1:
                return found
        return original()

    if original:
        metadata.packages_distributions = packages_distributions  # type: ignore[assignment]
