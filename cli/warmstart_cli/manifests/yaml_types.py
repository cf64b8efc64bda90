"""Gives plain YAML values the types that kubectl gives them. PyYAML's own differ, as for `y`, `1e-5` and `12:30`."""

import math
import re
from typing import Any

import yaml

_BOOLEANS = dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True)
_BOOLEANS |= dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False)
_WORDS: dict[str, Any] = {**_BOOLEANS, **dict.fromkeys(("", "~", "null", "Null", "NULL"))}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]{0,18})")
_OLD_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_PLAIN = "tag:warmstart.dev:plain"


def value_of(plain: str) -> Any:
    if plain in _WORDS:
        return _WORDS[plain]
    digits = plain if plain.startswith("_") else plain.replace("_", "")
    if _INTEGER.fullmatch(digits) or _OLD_OCTAL.fullmatch(digits):
        return int(digits, 8 if _OLD_OCTAL.fullmatch(digits) else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return plain


class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A date stays text, as in Kubernetes."""

    def resolve(self, kind: type, value: str, implicit: tuple[bool, bool]) -> str:
        if kind is yaml.ScalarNode and implicit[0] and value != "<<":
            return _PLAIN
        return str(super().resolve(kind, value, implicit))


Loader.add_constructor(_PLAIN, lambda _, node: value_of(node.value))
Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_yaml_str)
