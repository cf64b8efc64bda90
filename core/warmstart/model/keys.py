"""A key is the digest of named factors. The factors are kept, so that any two keys can be compared."""

import fnmatch
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum

from msgspec import Struct

Factors = dict[str, str]

ABSENT = "(absent)"
SHORT = 12
LEADER = "0/0"
# The prefixes of the factors for code that was loaded before the key was measured, and after.
CODE = "code."
LAZY_CODE = "lazy_code."


class FactorName(StrEnum):
    """The factors whose values the core reads. The hook measures them, and all others are only compared."""

    # The model's name, in either of the places where an engine's settings or a program that uses the API has it.
    ENGINE_MODEL = "config.model_config.model"
    MODEL = "config.model"
    # The package of an engine that the hook patches. Its own variables begin with that name.
    ENGINE = "build.engine"
    ACCELERATOR = "hardware.accelerator"
    ROLE = "role.name"
    KV_ROLE = "role.kv_role"
    # "false" for an engine that no probe reaches. Its caches are proven by less, so they serve only its like.
    PROBED = "role.probed"
    # "true" if the server's ranks are in several pods.
    SPANS_PODS = "place.spans_pods"
    FIRST_RANK = "place.first_rank"
    FIRST_DATA_PARALLEL_INDEX = "place.first_data_parallel_index"
    # The version of the rules by which the hook measures. Keys without it may hold free text.
    FORMAT = "build.warmstart"
    # Added by the registry, counting from 1, where a record that it cannot trust or read already has the key.
    SLOT = "store.slot"


class Difference(Struct, frozen=True):
    """One factor whose value differs between two keys."""

    factor: str
    theirs: str
    ours: str

    def __str__(self) -> str:
        return f"{self.factor.removeprefix('config.')} {_clip(self.theirs)} → {_clip(self.ours)}"


class Subject(Struct, frozen=True):
    """The model, GPU, role and engine of an entry, as listings and metrics show them."""

    model: str = ""
    gpu: str = ""
    role: str = ""
    engine: str = ""

    @classmethod
    def of(cls, factors: Mapping[str, str]) -> "Subject":
        return cls(
            model=factors.get(FactorName.ENGINE_MODEL) or factors.get(FactorName.MODEL, ""),
            gpu=factors.get(FactorName.ACCELERATOR, ""),
            role=factors.get(FactorName.ROLE) or factors.get(FactorName.KV_ROLE, ""),
            engine=factors.get(FactorName.ENGINE, ""),
        )


def relevant(factors: Mapping[str, str], ignored: Iterable[str]) -> Factors:
    if not (pattern := "|".join(map(fnmatch.translate, ignored))):
        return dict(factors)
    is_ignored = re.compile(pattern).match
    return {name: value for name, value in factors.items() if not is_ignored(name)}


def key_of(factors: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(dict(factors), sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def digest(text: str) -> str:
    """A factor's value for a text that must not be stored."""
    return "sha256:" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def configuration(factors: Mapping[str, str]) -> str:
    """A digest of the factors that a start knows by itself, before it has asked what will be loaded later."""
    return key_of(relevant(factors, [LAZY_CODE + "*", FactorName.SLOT]))


def code(factors: Mapping[str, str]) -> Factors:
    """The version and digest of each package or file, whenever it was loaded."""
    return {name.partition(".")[2]: value for name, value in factors.items() if name.startswith((CODE, LAZY_CODE))}


def spans_pods(factors: Mapping[str, str]) -> bool:
    return factors.get(FactorName.SPANS_PODS) == "true"


def place(factors: Mapping[str, str]) -> str:
    """Which part of its server a pod is. The leader's is LEADER."""
    return "/".join(factors.get(name, "0") for name in (FactorName.FIRST_RANK, FactorName.FIRST_DATA_PARALLEL_INDEX))


def placeless(factors: Mapping[str, str]) -> str:
    """A digest that the pods of one server share, though each has a key of its own."""
    return key_of(relevant(factors, ["place.*"]))


def compiler_inputs(factors: Mapping[str, str]) -> Factors:
    """What a kernel may depend on though its file's name does not. The engine's own variables only choose kernels."""
    kinds = ("build.", "hardware.", "env.", "place.cache_path")
    own = f"env.{factors.get(FactorName.ENGINE, '').upper()}_"
    return {name: value for name, value in factors.items() if name.startswith(kinds) and not name.startswith(own)}


def differences(theirs: Mapping[str, str], ours: Mapping[str, str]) -> list[Difference]:
    """Returns the factors that differ. The compiler's settings come last, since many are derived from the others."""
    names = [name for name in theirs.keys() | ours.keys() if theirs.get(name) != ours.get(name)]
    names.sort(key=lambda name: (name.startswith("config.compilation_config."), name))
    return [Difference(name, theirs.get(name, ABSENT), ours.get(name, ABSENT)) for name in names]


def distance(theirs: Mapping[str, str], ours: Mapping[str, str]) -> int:
    """How many factors differ."""
    return len({name for name, _ in theirs.items() ^ ours.items()})


def nearest(ours: Mapping[str, str], others: Mapping[str, Factors]) -> tuple[str, list[Difference]] | None:
    """The other key with the fewest differing factors, and those factors."""
    key = min(sorted(others), key=lambda key: distance(others[key], ours), default=None)
    return None if key is None else (key, differences(others[key], ours))


def summarize(found: list[Difference], most: int = 4) -> str:
    rest = f", and {len(found) - most} more" if len(found) > most else ""
    return ", ".join(map(str, found[:most])) + rest


def _clip(value: str) -> str:
    return value if len(value) <= 60 else f"{value[:28]}…{value[-28:]}"
