"""Computes the digests of installed packages. `builds.py` also runs this as a script, so it imports no hook module."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict


class Installed(TypedDict):
    """Where one interpreter finds the builds that count in the key."""

    # Each distribution's `.dist-info` folder.
    metadata: dict[str, str]
    # Each package's folder, with the suffixes of the files whose contents count.
    packages: dict[str, tuple[str, tuple[str, ...]]]
    # Distributions that are left out if they have the version that another one requires, each with that other one.
    pinned_by: dict[str, str]


def digests(installed: Installed) -> dict[str, str]:
    found, metadata = {}, installed["metadata"]
    for project, folder in metadata.items():
        version = os.path.basename(folder)[: -len(".dist-info")].partition("-")[2]
        if version != _required_version(metadata.get(installed["pinned_by"].get(project, "")), project):
            found[f"build.{project}"] = f"{version} {_digest(_record(folder))}"
    for package, (folder, suffixes) in installed["packages"].items():
        found[f"build.{package}.files"] = _digest(_contents(folder, tuple(suffixes)))
    return found


def _required_version(metadata: str | None, project: str) -> str | None:
    if metadata is None:
        return None
    requirement = rf"^Requires-Dist: {project.replace('_', '[-_]')}(?:\[.*\])?==([\w.+]+)"
    with suppress(OSError), open(os.path.join(metadata, "METADATA"), errors="replace") as file:
        found = re.search(requirement, file.read(), re.MULTILINE)
        return found[1] if found else None
    return None


def _digest(pieces: Iterator[bytes]) -> str:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()[:32]


def _record(folder: str) -> Iterator[bytes]:
    """The installer's list of files and their hashes, less the lines that depend on where and how it ran."""
    with suppress(FileNotFoundError), open(os.path.join(folder, "RECORD"), "rb") as record:
        for line in sorted(record.read().splitlines()):
            if (
                b",sha256=" in line
                and not line.startswith(b"..")
                and b".dist-info/" not in line
                and b".pyc," not in line
            ):
                yield line + b"\n"


def _contents(top: str, suffixes: tuple[str, ...]) -> Iterator[bytes]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(files):
            if name.endswith(suffixes):
                path = os.path.join(folder, name)
                yield os.fsencode(path[len(top) :]) + b"\0"
                with suppress(OSError), open(path, "rb") as file:
                    yield b"%d\0" % os.fstat(file.fileno()).st_size
                    yield from iter(lambda: file.read(1 << 20), b"")


if __name__ == "__main__":
    json.dump(digests(json.loads(sys.argv[1])), sys.stdout)
