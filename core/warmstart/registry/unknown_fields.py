"""Keeps the fields that a newer release put into a document, at any depth, when this release rewrites it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from warmstart.model.answers import Step
from warmstart.model.keys import Difference
from warmstart.model.messages import Suspect
from warmstart.model.records import Evidence, Generation, Member, PastStart, Upload

JsonObject = dict[str, Any]
Address = tuple[object, ...]

# The fields that identify an object when it moves, as a Candidate does when it is validated. An object of another
# type is identified by the name of the field that holds it, so a type that is stored in a list needs a row.
IDENTITIES: dict[type[Struct], tuple[str, ...]] = {
    Generation: ("id",),
    Step: ("token",),
    Upload: ("generation",),
    Evidence: ("at", "what", "by", "generation"),
    PastStart: ("at", "pod"),
    Difference: ("factor",),
    Member: ("start",),
    Suspect: ("start",),
}


def encode_keeping_unknown(document: Struct, previous: Struct, previous_body: bytes) -> bytes:
    """The document as JSON. Each object that was in the previous one has the fields that decoding dropped from it."""
    unknown: dict[Address, list[JsonObject]] = defaultdict(list)
    for address, struct, fields in _objects(previous, msgspec.json.decode(previous_body)):
        unknown[address].append({name: fields[name] for name in fields if name not in struct.__struct_fields__})
    body = msgspec.to_builtins(document)
    for address, _, fields in _objects(document, body):
        if unknown[address]:
            fields.update(unknown[address].pop(0))
    return msgspec.json.encode(body)


def _objects(
    value: object, json: Any, parent: Address = (), field: str = ""
) -> Iterator[tuple[Address, Struct, JsonObject]]:
    """Each struct within a value, with its address and its JSON."""
    if isinstance(value, Struct):
        identity = [getattr(value, name) for name in IDENTITIES.get(type(value), ())] or [field]
        address = (*parent, type(value), *identity)
        yield address, value, json
        for name in filter(json.__contains__, value.__struct_fields__):
            yield from _objects(getattr(value, name), json[name], address, name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _objects(item, json[key], (*parent, key), field)
    elif isinstance(value, list):
        for item, item_json in zip(value, json, strict=True):
            yield from _objects(item, item_json, parent, field)
