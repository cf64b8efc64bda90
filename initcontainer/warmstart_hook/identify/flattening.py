"""Turns a nested configuration into named strings that are the same in every process, and hold no free text.

A value stays in clear if it is a boolean, a number, or one of a fixed set. All else is a digest. The entries of a
mapping, or of an object that the engine does not declare, are named `parent[path]`. The agent folds those into one
digest for the parent, so that their names never leave the pod.
"""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import fnmatch
import hashlib
import json
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from warmstart_hook import adapter

_MAX_LENGTH = 240
_MAX_ITEMS = 200
_MAX_FACTORS = 2500
_MAX_DEPTH = 60
_DIGEST = "sha256:"
_ENGINES = tuple(engine.package for engine in adapter.engines())
# Only the public attributes of these packages' objects count, since the private ones are derived from them.
_KNOWN_PACKAGES = ("transformers", "torch", "compressed_tensors", *_ENGINES)
# Loggers and locks hold no setting.
_STATELESS_PACKAGES = ("logging", "_thread")
# Where the engine does not declare a setting, a number is clear only if it is so short that a digest would not hide it.
_SHORT = re.compile(r"(?i)-?(?=[\d.]{1,5}$)\d+(\.\d+)?|true|false|on|off")
_MODEL_NAME = re.compile(r"[\w ./+~-]+")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w{0,99}")


class Choice(str):
    """A setting's value that is one of those which the engine offers, and so may be stored."""


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or r"(?!)")


NOTHING = matcher([])


def flatten(prefix: str, value: object, ignored: re.Pattern[str] = NOTHING) -> dict[str, str]:
    """Turns an object of the engine's into factors."""
    return _bounded(prefix, _Visitor(ignored).visit(_Place(prefix, is_declared=True), value))


def settings(
    prefix: str, values: Mapping[str, object], ignored: re.Pattern[str] = NOTHING, *, are_declared: bool = False
) -> dict[str, str]:
    """Turns named settings, such as a program's own, into factors."""
    visitor, found = _Visitor(ignored), {}
    named = {name: value for name, value in values.items() if isinstance(name, str) and _IDENTIFIER.fullmatch(name)}
    for name, value in {**named, "(others)": {name: values[name] for name in values if name not in named}}.items():
        found.update(visitor.visit(_Place(f"{prefix}.{name}", are_declared), value))
    found.pop(f"{prefix}.(others)", None)
    return _bounded(prefix, found)


def variables(values: Mapping[str, str]) -> dict[str, str]:
    """Turns environment variables that the engine does not declare into factors."""
    short = {name: value for name, value in values.items() if _SHORT.fullmatch(value) and _IDENTIFIER.fullmatch(name)}
    return {**settings("env", values), **{f"env.{name}": value for name, value in short.items()}}


def digest(value: object) -> str:
    return _DIGEST + hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _bounded(prefix: str, found: dict[str, str]) -> dict[str, str]:
    if len(found) > _MAX_FACTORS:
        rest = sorted(found, key=lambda name: (name.count("."), name))[_MAX_FACTORS:]
        found[prefix + ".(rest)"] = digest([(name, found.pop(name)) for name in rest])
    return {_fitted(name): text if len(text) <= _MAX_LENGTH else digest(text) for name, text in found.items()}


def _fitted(name: str) -> str:
    name = name.encode(errors="backslashreplace").decode()
    return name if len(name) <= _MAX_LENGTH else f"{name[:190]}{digest(name)}{']' * name.endswith(']')}"


class _Place(NamedTuple):
    """Where a value lies in the configuration."""

    name: str
    is_declared: bool
    # The type that its field declares.
    kind: object = None
    # The name of the outermost mapping that it lies in, if any, and the keys from there on.
    parent: str = ""
    keys: tuple[object, ...] = ()
    above: tuple[int, ...] = ()


class _Visitor(NamedTuple):
    ignored: re.Pattern[str]

    def visit(self, place: _Place, value: Any) -> dict[str, str]:
        if self.ignored.match(place.name):
            return {}
        if id(value) in place.above:
            return _entry(place, _qualified(type(value)))
        parts = _unreadable(value) if len(place.above) > _MAX_DEPTH else _parts(value)
        if isinstance(parts, str):
            return _entry(place, parts if _is_clear(place, value) else digest((type(value).__name__, parts)))
        is_list = isinstance(value, (list, tuple, set, frozenset))
        inner = [self.visit(_within(place, value, key, is_list), part) for key, part in parts.items()]
        if is_list:
            items = [
                next(iter(each.values())) if [*each] == [place.name] else digest(sorted(each.items())) for each in inner
            ]
            items = sorted(items) if isinstance(value, (set, frozenset)) else items
            return _entry(place, digest(items) if any(map(_is_digest, items)) else f"[{', '.join(items)}]")
        found = {name: text for each in inner for name, text in each.items()}
        if len(parts) > _MAX_ITEMS or len(found) < sum(map(len, inner)):  # Two keys may be spelt alike, as 1 and "1".
            return _entry(place, digest(sorted(pair for each in inner for pair in each.items())))
        return found or (_entry(place, "{}") if place.parent else {})


def _within(place: _Place, value: Any, key: Any, is_list: bool) -> _Place:
    above = (*place.above, id(value))
    if is_list:
        return place._replace(parent="", keys=(), above=above)
    name = f"{place.name}.{key if isinstance(key, str) else _Visitor(NOTHING).visit(_Place('', True), key)}"
    declares = type(value).__module__.partition(".")[0] in _ENGINES or isinstance(value, types.SimpleNamespace)
    if place.is_declared and declares and not isinstance(value, Mapping) and not _is_checkpoint_config(value):
        return _Place(
            name, True, getattr(getattr(value, "__dataclass_fields__", {}).get(key), "type", None), above=above
        )
    return _Place(name, False, None, place.parent or place.name, (*place.keys, name[len(place.name) :]), above)


def _entry(place: _Place, text: str) -> dict[str, str]:
    if place.parent:
        return {f"{place.parent}[{place.name[len(place.parent) + 1 :]}]": digest((place.keys, text))}
    return {place.name: text}


def _is_digest(text: str) -> bool:
    return text.startswith(_DIGEST)


def _is_clear(place: _Place, value: object) -> bool:
    """Whether a single value may be stored as it is.

    Whatever is no text or number is given by the name of a constant, a class or a function.
    """
    if isinstance(value, (enum.Enum, bool, Choice)) or value is None:
        return True
    if isinstance(value, (int, float)):
        return place.is_declared or bool(_SHORT.fullmatch(repr(value)))
    if isinstance(value, str):
        is_model = place.name.endswith(".model") and _MODEL_NAME.fullmatch(value)
        return not value or bool(is_model) or value in literals(place.kind)
    return not isinstance(value, (bytes, os.PathLike))


def literals(kind: object) -> list[object]:
    """The values of every `Literal` within a type."""
    arguments = list(typing.get_args(kind))
    return arguments if typing.get_origin(kind) is typing.Literal else [c for each in arguments for c in literals(each)]


def _is_checkpoint_config(value: object) -> bool:
    return hasattr(value, "to_dict") and hasattr(value, "model_type")


def _parts(value: Any) -> Mapping[Any, Any] | str:
    """What a container holds, or the text of a single value."""
    if isinstance(value, enum.Enum):
        return str(value.name)
    if isinstance(value, str):
        return str(value)
    if value is None or isinstance(value, (bool, int, float)):
        return json.dumps(value)
    if isinstance(value, (bytes, os.PathLike)):
        return str(value)
    if isinstance(value, types.ModuleType):
        return value.__name__
    if callable(value) and hasattr(value, "__qualname__"):
        return _callable(value)
    if isinstance(value, Mapping):
        return value
    if isinstance(value, (list, tuple, set, frozenset)):
        return dict(enumerate(value))
    if _is_checkpoint_config(value):
        return dict(value.to_dict())
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if callable(getattr(value, "uuid", None)):  # An Inductor pass.
        return {"uuid": value.uuid()}
    return _object(value)


def _callable(value: Any) -> Mapping[Any, Any] | str:
    """Describes a function or class by its name. A lambda, closure or bound method needs its contents too."""
    name = _qualified(value)
    if isinstance(value, types.MethodType) and not isinstance(value.__self__, type):
        return {"(name)": name, "(self)": value.__self__}
    if not isinstance(value, types.FunctionType) or "<" not in name:
        return name
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return {"(name)": name, "(code)": value.__code__, "(bound)": [value.__defaults__, value.__kwdefaults__, cells]}


def _object(value: Any) -> Mapping[Any, Any] | str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    if isinstance(value, types.CodeType):
        return {"steps": value.co_code.hex(), "constants": value.co_consts, "names": value.co_names}
    if callable(getattr(value, "tolist", None)):  # An array or a tensor.
        return {"(type)": kind, "(items)": value.tolist(), "(dtype)": str(getattr(value, "dtype", ""))}
    if package in _STATELESS_PACKAGES:
        return _qualified(kind)
    attributes = getattr(value, "__dict__", {})
    public = {name: part for name, part in attributes.items() if not name.startswith("_")}
    if public and package in _KNOWN_PACKAGES:
        return {"(type)": kind, **public}
    if kind.__module__ == "torch":
        return str(value)
    # Any other object counts by what pickle would save. A repr could leave something out, or hold an address.
    try:
        reducer: Any = copyreg.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(2)
    except Exception:
        return _unreadable(value)
    if isinstance(reduced, str):
        return digest(reduced)
    padded: list[Any] = [*reduced, None, None, None]
    _, arguments, state, items, pairs = padded[:5]
    kept = {
        "(arguments)": [each for each in arguments if each is not kind],
        "(items)": [*(items or ()), *(pairs or ())],
        "(state)": [] if state is None or isinstance(state, dict) else [state],
    }
    parts = {**(state if isinstance(state, dict) else {}), **{name: part for name, part in kept.items() if part}}
    return {"(type)": kind, **parts} if parts else _qualified(kind)


def _unreadable(value: object) -> str:
    """A text that never repeats, since two such values may differ. The miss then names the factor."""
    return f"a {_qualified(type(value))} that cannot be read ({os.urandom(8).hex()})"


def _qualified(named: Any) -> str:
    return f"{getattr(named, '__module__', None)}.{named.__qualname__}"
