"""A key is the digest of named factors. The factors are kept, so that any two keys can be compared."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from msgspec import Struct

Factors = dict[str, str]

ABSENT = "(absent)"
SHORT = 12


class Difference(Struct, frozen=True):
    """One factor whose value differs between two keys."""

    factor: str
    theirs: str
    ours: str

    def __str__(self) -> str:
        return f"{self.factor.removeprefix('config.')} {_clip(self.theirs)} → {_clip(self.ours)}"


class Subject(Struct, frozen=True):
    """The few factors by which people tell entries apart."""

    model: str = ""
    gpu: str = ""
    role: str = ""

    @classmethod
    def of(cls, factors: Mapping[str, str]) -> "Subject":
        return cls(
            model=factors.get("config.model_config.model") or factors.get("config.model", ""),
            gpu=factors.get("hardware.accelerator", ""),
            role=factors.get("role.name") or factors.get("role.kv_role", ""),
        )


def relevant(factors: Mapping[str, str], ignored: Iterable[str]) -> Factors:
    patterns = list(ignored)
    return {name: value for name, value in factors.items() if not any(fnmatchcase(name, p) for p in patterns)}


def key_of(factors: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(dict(factors), sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def differences(theirs: Mapping[str, str], ours: Mapping[str, str]) -> list[Difference]:
    """Factors that differ. Those of the compilation config come last, since vLLM derives many from the others."""
    names = [name for name in theirs.keys() | ours.keys() if theirs.get(name) != ours.get(name)]
    names.sort(key=lambda name: (name.startswith("config.compilation_config."), name))
    return [Difference(name, theirs.get(name, ABSENT), ours.get(name, ABSENT)) for name in names]


def nearest(ours: Mapping[str, str], others: Mapping[str, Factors]) -> tuple[str, list[Difference]] | None:
    """The other key with the fewest differing factors, and those factors."""
    compared = [(key, differences(theirs, ours)) for key, theirs in sorted(others.items())]
    return min(compared, key=lambda pair: len(pair[1]), default=None)


def summarize(found: list[Difference], most: int = 4) -> str:
    rest = f", and {len(found) - most} more" if len(found) > most else ""
    return ", ".join(map(str, found[:most])) + rest


def _clip(value: str) -> str:
    return value if len(value) <= 60 else f"{value[:28]}…{value[-28:]}"
