"""Reads what is installed in a folder on Python's path. `importlib.metadata` takes a second for what this needs."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable, Mapping
from typing import TypedDict

_TOP_LEVEL = re.compile(r"^(?!\.\.|__pycache__)([^/,\n]+)[/,]", re.MULTILINE)
_REQUIREMENT = re.compile(r"^Requires-Dist: *([\w.-]+) *(?:\[(.*?)\])?(?:.*extra *== *['\"](.+?)['\"])?", re.MULTILINE)


class Index(TypedDict):
    """What one folder on the path holds."""

    # For each top-level file and folder, the metadata folders of the distributions that installed it.
    owners: dict[str, list[str]]
    # For each group, its entry points as `name=module:attribute`.
    entry_points: dict[str, list[str]]
    # The lines of its .pth files that Python runs as it starts.
    startup_code: list[str]


def index(folder: str) -> Index:
    found = Index(owners={}, entry_points={}, startup_code=[])
    for name in names_in(folder):
        if name.endswith(".pth") and folder.endswith("-packages"):
            found["startup_code"] += re.findall(r"(?m)^import[ \t].*", _text(folder, name))
        elif name.endswith((".dist-info", ".egg-info")):
            for top in set(_TOP_LEVEL.findall(_text(folder, name, "RECORD"))) - {name}:
                found["owners"].setdefault(top, []).append(name)
            for group, lines in re.findall(r"(?m)^\[(.+)\]((?:\n(?!\[).*)*)", _text(folder, name, "entry_points.txt")):
                points = ["".join(line.split()) for line in lines.splitlines() if "=" in line]
                found["entry_points"].setdefault(group, []).extend(points)
    return found


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def version(metadata: str) -> str:
    return metadata.rpartition(".")[0].partition("-")[2]


def recorded(folder: str, metadata: str, at_least: int) -> dict[str, tuple[str, int]]:
    """The hash and size that the installer recorded for each of a distribution's large files."""
    rows = (row for row in csv.reader(_text(folder, metadata, "RECORD").splitlines()) if len(row) == 3)
    return {
        os.path.join(folder, path): (digest, int(size))
        for path, digest, size in rows
        if size.isdigit() and int(size) >= at_least and digest.startswith("sha256=")
    }


def dependencies(indexes: Mapping[str, Index], packages: Iterable[str]) -> set[str]:
    """The paths of those packages, and of all that their distributions require, directly or not."""
    tops: dict[str, list[str]] = {}
    for folder, found in indexes.items():
        for top, owners in found["owners"].items():
            for owner in owners:
                tops.setdefault(os.path.join(folder, owner), []).append(os.path.join(folder, top))
    by_project = {_project(os.path.basename(metadata).partition("-")[0]): metadata for metadata in reversed(tops)}
    wanted = set(packages)
    needed = [(metadata, "") for metadata, paths in tops.items() if not wanted.isdisjoint(map(os.path.basename, paths))]
    for metadata, extra in needed:
        for project, extras, only_for in _REQUIREMENT.findall(_text(metadata, "METADATA")):
            if only_for == extra and (required := by_project.get(_project(project))):
                more = {(required, each.strip()) for each in ("", *extras.split(","))}
                needed += more.difference(needed)
    return {path for metadata, _ in needed for path in tops[metadata]}


def _project(name: str) -> str:
    return re.sub(r"[-._]+", "_", name.lower())


def _text(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
