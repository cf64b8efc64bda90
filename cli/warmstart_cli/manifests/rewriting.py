"""Writes changed documents back into their YAML, with its comments, quotes, anchors and order.

The text of every other document stays as it is.
"""

import copy
import io
import json
import re
import warnings
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from warmstart.errors import WarmstartError
from warmstart_cli.manifests import yaml_files, yaml_types

# Text that no YAML parser takes for another type.
_SAFE_UNQUOTED = re.compile(r"[A-Za-z/][\w./-]*", re.ASCII)
# YAML allows this at the start of a line nowhere else, not even within a value.
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|\Z))", re.MULTILINE)
_START_LINE = re.compile(r"---[ \t]*(#.*)?\n")
_INDENTED_LIST = re.compile(r"^( *)[^ #-].*:\n\1 +- ", re.MULTILINE)


class _Untyped(VersionedResolver):
    """Every plain value is text, and so is written back as it was."""

    @property
    def versioned_resolver(self) -> dict[str, list[tuple[str, re.Pattern[str]]]]:
        return {
            "<": [("tag:yaml.org,2002:merge", re.compile("^<<$"))],
            "": [("tag:yaml.org,2002:null", re.compile("^$"))],
        }


def rewrite(text: str, documents: list[Any]) -> str | None:
    """Returns the text with the changes made.

    `documents` are those of the text, after changes. None if the result would not mean just that.
    """
    written, changed = [], iter(documents)
    try:
        for part in _DOCUMENT_START.split(text):
            before = yaml_files.documents_in(part, "")
            after = list(islice(changed, len(before)))
            written.append(part if before == after else _rewritten(part, before, after))
    except (YAMLError, ValueError, LookupError, TypeError, WarmstartError):
        return None
    return "".join(written)


def _rewritten(part: str, before: list[Any], after: list[Any]) -> str:
    start = found[0] if (found := _START_LINE.match(part)) else "---\n" * part.startswith("---")
    body = part[found.end() :] if found else part
    with warnings.catch_warnings(action="ignore"):
        nodes = [node for node in _library(body).load_all(body) if node is not None]
    written = start + _dump(body, [_changed(*each) for each in zip(nodes, before, after, strict=True)])
    if yaml_files.documents_in(written, "") != after:
        raise ValueError("its meaning has changed")
    return written


def write_anew(documents: list[Any]) -> str:
    return _dump("", [_new(document) for document in documents])


def _library(text: str) -> YAML:
    library = YAML()
    library.Resolver, library.preserve_quotes, library.width = _Untyped, True, 1 << 20
    if _INDENTED_LIST.search(text):
        library.indent(mapping=2, sequence=4, offset=2)
    return library


def _dump(text: str, nodes: list[Any]) -> str:
    library, written = _library(text), io.StringIO()
    library.dump_all(nodes, written)
    return written.getvalue()


def _changed(node: Any, old: Any, new: Any) -> Any:
    """It never changes `node`, which an alias may share with another place."""
    if old == new:
        return node
    if isinstance(node, CommentedMap) and isinstance(new, dict):
        own = _unshared(node, CommentedMap(node.items()))
        for key in old.keys() - new.keys():
            del own[key]
        for key, value in new.items():
            if key not in old or value != old[key]:
                own[key] = _changed(node[key], old[key], value) if key in old else _new(value)
        return own
    if isinstance(node, CommentedSeq) and isinstance(new, list):
        own = _unshared(node, CommentedSeq(node))
        matcher = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), autojunk=False)
        for kind, first, last, begin, end in reversed(matcher.get_opcodes()):
            is_paired = last - first == end - begin if kind == "replace" else kind == "equal"
            for at in reversed(range(first, last)):
                if is_paired:
                    own[at] = _changed(node[at], old[at], new[begin + at - first])
                else:
                    del own[at]
            for item in reversed([] if is_paired else new[begin:end]):
                own.insert(first, _new(item))
        return own
    return _new(new)


def _unshared(node: Any, own: Any) -> Any:
    """Gives the copy the node's comments and style, and not its anchor."""
    own.ca.comment, own.ca.end = node.ca.comment, node.ca.end
    own.ca.items.update({key: copy.copy(comments) for key, comments in node.ca.items.items()})
    if node and node.fa.flow_style():
        own.fa.set_flow_style()
    return own


def _identity(item: Any) -> str:
    return repr(item.get("name", item) if isinstance(item, dict) else item)


def _new(value: Any) -> Any:
    if isinstance(value, dict):
        return CommentedMap((_new(key), _new(part)) for key, part in value.items())
    if isinstance(value, list):
        return CommentedSeq(map(_new, value))
    if not isinstance(value, str):
        return value if isinstance(value, bytes) else json.dumps(value)
    is_safe = _SAFE_UNQUOTED.fullmatch(value) and yaml_types.value_of(value) == value
    return value if is_safe else DoubleQuotedScalarString(value)
