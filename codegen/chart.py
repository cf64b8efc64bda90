"""The chart's `values.yaml` and `values.schema.json`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import msgspec

from codegen.crds import cache_spec
from codegen.schemas import Dialect, Schema, schema_of
from codegen.text import NOTICE
from codegen.values import Values

_CACHE = (
    "The spec of the CompileCache `default`. Only what you set is written, so an upgrade keeps other fields "
    "as `kubectl` left them. With no bucket, the chart runs the built-in store on a volume: see `store`."
)


def defaults() -> dict[str, Any]:
    found: dict[str, Any] = msgspec.to_builtins(Values())
    return found


def values_schema() -> Schema:
    cache = cache_spec(Dialect.VALUES)
    fields = cache["properties"]
    # An unquoted Off arrives as false, which can mean nothing else.
    fields["mode"] |= {"type": ["string", "boolean"], "enum": [*fields["mode"]["enum"], False]}
    # The templates refuse these in words, and trim the lists' items.
    for name in ("bucket", "endpoint"):
        del fields["store"]["properties"][name]["pattern"]
    for name in ("readNamespaces", "ignoreFactors", "trustedKeys"):
        fields[name]["items"]["pattern"] = f"^ *{fields[name]['items']['pattern'][1:-1]} *$"
    schema = schema_of(Values, Dialect.VALUES)
    # Helm gives `global` to every subchart.
    schema["properties"] = {"cache": cache, **schema["properties"], "global": {"type": "object"}}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": NOTICE, **schema}


def values_yaml() -> str:
    lines = [f"# {NOTICE}", "", *_comment(_CACHE, ""), "cache:", *_cache(cache_spec(Dialect.SPEC), "  ")]
    schema = schema_of(Values, Dialect.VALUES)
    for name, value in defaults().items():
        lines += ["", *_value(name, schema["properties"][name], value, "")]
    return "\n".join(lines) + "\n"


def _cache(schema: Schema, indent: str, muted: str = "") -> Iterator[str]:
    """Required fields, then the others as comments."""
    required = ["bucket", *schema.get("required", [])]
    for name, field in sorted(schema["properties"].items(), key=lambda pair: pair[0] not in required):
        mark = muted or ("" if name in required else "# ")
        yield from _comment(field.get("description", ""), indent)
        if "properties" in field:
            yield f"{indent}{mark}{name}:"
            yield from _cache(field, indent + "  ", mark)
        else:
            yield f"{indent}{mark}{name}: {json.dumps(field.get('default', ''))}"


def _value(name: str, schema: Schema, value: Any, indent: str) -> Iterator[str]:
    yield from _comment(schema.get("description", ""), indent)
    if "properties" in schema:
        yield f"{indent}{name}:"
        for child, child_value in value.items():
            yield from _value(child, schema["properties"][child], child_value, indent + "  ")
    else:
        yield f"{indent}{name}: {json.dumps(value)}"


def _comment(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, 120, initial_indent=f"{indent}## ", subsequent_indent=f"{indent}## ")
