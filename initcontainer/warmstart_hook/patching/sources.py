"""Looks for patch points in an engine's source, without importing it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping

_DEFINITIONS = (b"\nclass %s", b"\ndef %s", b"\nasync def %s")


def missing(package: str, points: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Those of the patch points that the source in the folder `package` lacks."""
    found: set[str] = set()
    for places in set(points.values()):
        found |= defined(package, places, [name for name in points if points[name] == places])
    return [name for name in points if name not in found]


def defined(package: str, places: tuple[str, ...], names: Collection[str]) -> set[str]:
    """Which of the names those subpackages or modules define: a function, a class, or a `Class.method`."""
    found: set[str] = set()
    for path in (path for place in places for path in _files(os.path.join(package, *place.split(".")))):
        if len(found) == len(names):
            break
        with open(path, "rb") as file:
            source = b"\n" + file.read()
        found.update(name for name in names if _defines(source, *name.encode().split(b".")))
    return found


def _files(place: str) -> Iterator[str]:
    if os.path.isfile(place + ".py"):
        yield place + ".py"
    for folder, _, names in os.walk(place):
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))


def _defines(source: bytes, name: bytes, method: bytes = b"") -> bool:
    if name not in source or not any(form % name + end in source for form in _DEFINITIONS for end in (b"(", b":")):
        return False
    return not method or b"\n    def %s(" % method in source
