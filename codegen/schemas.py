"""Turns msgspec types into schemas without references, for Kubernetes and for Helm."""

from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import inspect

Schema = dict[str, Any]


class Dialect(Enum):
    # What a person writes in a resource: checked, and defaulted by the API server.
    SPEC = auto()
    # What the operator writes. Helm never upgrades CRDs, so these must accept a newer operator's enum values.
    STATUS = auto()
    # Helm's values: no unknown fields, so that a misspelled name is refused.
    VALUES = auto()


def schema_of(kind: Any, dialect: Dialect) -> Schema:
    return _convert(inspect.type_info(kind), dialect)


def _convert(info: inspect.Type, dialect: Dialect) -> Schema:
    match info:
        case inspect.Metadata():
            return _convert(info.type, dialect) | (info.extra_json_schema or {})
        case inspect.StructType():
            return _struct(info, dialect)
        case inspect.ListType():
            return {"type": "array", "items": _convert(info.item_type, dialect)}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _convert(info.value_type, dialect) or True}
        case inspect.EnumType():
            return _choice([member.value for member in info.cls], dialect)
        case inspect.LiteralType():
            return _choice(list(info.values), dialect)
        case inspect.StrType():
            return _given(type="string", pattern=info.pattern, minLength=info.min_length, maxLength=info.max_length)
        case inspect.IntType():
            width = None if dialect is Dialect.VALUES else "int64"
            return _given(type="integer", format=width, minimum=info.ge, maximum=info.le)
        case inspect.FloatType():
            return _given(type="number", minimum=info.ge, maximum=info.le)
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.UnionType(types=(kind, inspect.NoneType())) if dialect is Dialect.STATUS:
            return _convert(kind, dialect) | {"nullable": True}
        case inspect.AnyType() if dialect is Dialect.VALUES:
            return {}
    raise TypeError(f"no schema is known for {info}; add a case to codegen/schemas.py")


def _struct(info: inspect.StructType, dialect: Dialect) -> Schema:
    properties = {}
    for field in info.fields:
        schema = properties[field.encode_name] = _convert(field.type, dialect)
        if dialect is Dialect.SPEC and not field.required:
            schema["default"] = {} if "properties" in schema else default_of(field)
    required = [field.encode_name for field in info.fields if field.required and dialect is not Dialect.STATUS]
    closed = False if dialect is Dialect.VALUES else None
    return _given(type="object", required=required or None, additionalProperties=closed, properties=properties)


def default_of(field: inspect.Field) -> Any:
    factory = field.default_factory
    return msgspec.to_builtins(factory() if callable(factory) else field.default)


def _choice(values: list[Any], dialect: Dialect) -> Schema:
    return _given(type="string", enum=None if dialect is Dialect.STATUS else values)


def _given(**keywords: Any) -> Schema:
    return {name: value for name, value in keywords.items() if value is not None}
