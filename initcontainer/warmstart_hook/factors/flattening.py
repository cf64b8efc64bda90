"""Turns a nested configuration into named strings that are the same in every process."""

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
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from warmstart_hook import adapter, free_text, redaction

_MAX_LENGTH = 240
_MAX_ITEMS = 200
_MAX_FACTORS = 3000
_MAX_DEPTH = 60
# Only the public attributes of these packages' objects count, since the private ones are derived from them.
_KNOWN_PACKAGES = ("transformers", "torch", "compressed_tensors", *(engine.package for engine in adapter.engines()))
# Loggers and locks hold no setting.
_STATELESS_PACKAGES = ("logging", "_thread")


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or r"(?!)")


NOTHING = matcher([])
EVERYTHING = matcher(["*"])


def flatten(
    prefix: str, value: object, ignored: re.Pattern[str], defined: re.Pattern[str] = EVERYTHING
) -> dict[str, str]:
    """`defined` matches the names whose text is known to be safe. Any other mapping holds free-form text."""
    found: dict[str, str] = {}
    _Visitor(ignored, defined).visit(prefix, value, found, (), is_free_form=False)
    if len(found) > _MAX_FACTORS:
        rest = sorted(found, key=lambda name: (name.count("."), name))[_MAX_FACTORS:]
        found[prefix + ".(rest)"] = json.dumps([(name, found.pop(name)) for name in rest])
    return {_shorten(name): _shorten(text) for name, text in found.items()}


def _shorten(text: str) -> str:
    queries = redaction.queries_digest(text)
    text = redaction.printable(text) + (f" (query {queries})" if queries else "")
    return text if len(text) <= _MAX_LENGTH else f"{text[:160]}…{hashlib.sha256(text.encode()).hexdigest()[:32]}"


class _Visitor(NamedTuple):
    ignored: re.Pattern[str]
    defined: re.Pattern[str]

    def visit(
        self, name: str, value: Any, found: dict[str, str], above: tuple[int, ...], *, is_free_form: bool
    ) -> None:
        if redaction.is_secret(name, value):
            redaction.remember([value])
            return
        if self.ignored.match(name):
            return
        if id(value) in above:
            found[name] = _qualified(type(value))
            return
        is_unknown = is_free_form and not self.defined.match(name)
        if not isinstance(value, enum.Enum) and free_text.must_hide(name, value, is_free_form=is_unknown):
            found[name] = free_text.digest(value)
            return
        parts = _unreadable(value) if len(above) > _MAX_DEPTH else _parts(value)
        if isinstance(parts, str):
            found[name] = parts
            return
        is_list = isinstance(value, (list, tuple, set, frozenset))
        inner: dict[str, str] = {} if is_list or (above and len(parts) > _MAX_ITEMS) else found
        for key, part in parts.items():
            self.visit(
                f"{name}.{key}",
                part,
                inner,
                (*above, id(value)),
                is_free_form=is_free_form or isinstance(value, Mapping),
            )
        if inner is not found:
            texts = list(inner.values()) if is_list and len(inner) == len(parts) else sorted(inner.items())
            found[name] = json.dumps(
                sorted(texts) if isinstance(value, (set, frozenset)) else texts, ensure_ascii=False
            )


def _parts(value: Any) -> Mapping[Any, Any] | str:
    """What a container holds, or the text of a single value."""
    if isinstance(value, enum.Enum):
        return str(value.name)
    if isinstance(value, str):
        return value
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
    if hasattr(value, "to_dict") and hasattr(value, "model_type"):  # A Hugging Face config.
        return dict(value.to_dict())
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if callable(getattr(value, "uuid", None)):  # An Inductor pass.
        return {"uuid": value.uuid()}
    return _object(value)


def _callable(value: Any) -> Mapping[Any, Any] | str:
    """A function or class is identified by its name. A lambda, closure or bound method needs its contents too."""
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
        return reduced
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
