"""Reads the file that `--policy` names."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import yaml

from warmstart.errors import WarmstartError
from warmstart.policy import Mode, Policy, Validation
from warmstart_cli.manifests.yaml_files import documents_in, read_text
from warmstart_cli.manifests.yaml_types import Loader


def read_policy(name: str) -> Policy:
    text, defaults = read_text(name), msgspec.to_builtins(Policy())
    if not text.strip():
        raise WarmstartError(f"{name} is empty; for the defaults, leave out --policy")
    documents = documents_in(text, name) or [{}]
    if len(documents) > 1:
        raise WarmstartError(f"{name} holds {len(documents)} documents, and a policy is one")
    for problem in (*_repeated_keys(text), *_unknown_fields(documents[0], defaults)):
        raise WarmstartError(f"{name} is not a valid policy: {problem}")
    # A section with nothing under it, as when all its lines are commented out, has its defaults.
    sections = {field for field, default in defaults.items() if isinstance(default, (dict, list))}
    fields = {field: value for field, value in documents[0].items() if value is not None or field not in sections}
    if fields.get("mode") is False:  # YAML reads a bare Off so.
        fields["mode"] = "Off"
    try:
        return msgspec.convert(fields, Policy)
    except msgspec.ValidationError as error:
        choices = {"`$.mode`": Mode, "`$.validation`": Validation}.get(str(error).rpartition(" ")[2])
        hint = f"; write one of {', '.join(choices)}" if choices else ""
        raise WarmstartError(f"{name} is not a valid policy: {error}{hint}") from error


def _repeated_keys(text: str) -> Iterator[str]:
    """Describes each key that a mapping has twice.

    Loading would keep the last of them in silence. JSON is read as YAML here, which has no tabs.
    """
    waiting: list[yaml.Node] = []
    with suppress(yaml.YAMLError):
        waiting += yaml.compose_all(text.replace("\t", " "), Loader)
    for node in waiting:
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        lines: dict[str, int] = {}
        for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
            field, line = str(key.value), key.start_mark.line + 1
            if field in lines:
                yield f"`{field}` is at line {lines[field]} and again at line {line}; merge the two"
            lines[field] = line
            waiting.append(value)


def _unknown_fields(given: dict[str, Any], known: dict[str, Any]) -> Iterator[str]:
    for name, value in given.items():
        if name not in known:
            yield f"`{name}` is none of {', '.join(known)}"
        elif isinstance(value, dict) and isinstance(known[name], dict):
            yield from _unknown_fields(value, known[name])
