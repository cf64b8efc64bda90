"""Reads YAML and JSON as people save them."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from warmstart.errors import WarmstartError
from warmstart_cli.manifests.yaml_types import Loader

MAX_BYTES = 4 << 20
_MAX_VALUES = 500_000
_BLANKS = (("\t", "a tab"), ("\xa0", "a no-break space"))


def read_documents(name: str) -> list[dict[str, Any]]:
    return documents_in(read_text(name), name)


def read_text(name: str) -> str:
    """Reads a file, or standard input for the name `-`."""
    if name == "-":
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        with Path(name).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise WarmstartError(f"{name} is over {MAX_BYTES >> 20} MiB; split it")
    try:
        # Files that were concatenated can have a byte order mark in the middle too.
        return data.decode(json.detect_encoding(data)).replace("\ufeff", "").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise WarmstartError(f"{name} is not UTF-8 (byte {error.start}); save it as UTF-8") from error


def documents_in(text: str, name: str) -> list[dict[str, Any]]:
    """Every document that is not empty."""
    try:
        documents = [document for document in _parse(text) if document is not None]
    except (yaml.YAMLError, ValueError) as error:
        raise WarmstartError(f"{name} is not valid YAML or JSON: {_where(error, text)}") from error
    if not all(isinstance(document, dict) for document in documents):
        raise WarmstartError(f"{name} holds a document that is not a mapping of fields")
    if any(count > _MAX_VALUES or depth > 100 for count, depth in enumerate(_depths(documents))):
        raise WarmstartError(f"{name} expands to over {_MAX_VALUES} values, or contains itself; check its aliases")
    return documents


def _parse(text: str) -> list[Any]:
    with suppress(ValueError, RecursionError):  # PyYAML refuses some JSON, such as an escaped emoji.
        return [json.loads(text)]
    _check_depth(text)
    return list(yaml.load_all(text, Loader))


def _check_depth(text: str) -> None:
    """Counts the parser's events, since loading a deeply nested document would overflow the stack."""
    depth = 0
    for event in yaml.parse(text, Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > 100:
            raise ValueError("it is nested over 100 deep")


def _depths(documents: list[Any]) -> Iterator[int]:
    waiting = [(document, 0) for document in documents]
    while waiting:
        value, depth = waiting.pop()
        yield depth
        if isinstance(value, (dict, list)):
            waiting += [(part, depth + 1) for part in (value.values() if isinstance(value, dict) else value)]


def _where(error: Exception, text: str) -> str:
    """Leaves out the quoted line, which may be a Secret's."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line, column = error.problem_mark.line, error.problem_mark.column
        near = "".join(text.split("\n")[max(line - 1, 0) : line + 1])
        hints = "".join(f"; there is {name} at or before that, so use spaces" for odd, name in _BLANKS if odd in near)
        return f"{error.problem}, at line {line + 1}, column {column + 1}{hints}"
    return str(error)
