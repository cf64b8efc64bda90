"""Keeps secrets out of everything that leaves the engine's process."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable

_SECRET_NAME = re.compile(
    r"(?i)(^|[._-])(api_?key|secret(_?key)?|password|passwd|access_key(_id)?|token|credentials?)$"
)
_URL_USER = re.compile(r"(?<=://)[^/\s@]+@")
_URL_QUERY = re.compile(r"(://[^\s?]+)\?(\S+)")
# Settings such as `eos_token` name a token of the vocabulary, which is no secret.
_VOCABULARY_NAME = re.compile(r"(^|\.)(eos|bos|pad|unk|sep|cls|mask|stop|image|video|audio)_token$")
_SPECIAL_TOKEN = re.compile(r"<[^\s<>]{1,60}>|\[[A-Z_/]{1,30}\]")
# The parts of a URL's query that sign it, and differ each time that it is signed.
_SIGNATURE = re.compile(
    r"(?i)(x-(amz|goog)-.*|.*(signature|token|credential|secret|password|key|keyid)|sig|expires|policy|key-pair-id"
    r"|s[etpvr]|spr|srt|ss|sk[a-z]+)(=|$)"
)
_MIN_SECRET_LENGTH = 6
_known: set[str] = set()


def is_secret(name: str, value: object) -> bool:
    """Only text can be a secret: `max_token` = 5 is a setting."""
    if not isinstance(value, str) or value.isdigit() or not _SECRET_NAME.search(name):
        return False
    return not (name.endswith("token") and (_VOCABULARY_NAME.search(name) or _SPECIAL_TOKEN.fullmatch(value)))


def remember(values: Iterable[object]) -> None:
    _known.update(value for value in values if isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH)


def remember_environment() -> None:
    remember(value for name, value in os.environ.items() if is_secret(name, value))


def scrub(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL_QUERY.sub(r"\1?***", _URL_USER.sub("***@", text)) if "://" in text else text


def printable(text: str) -> str:
    """Without secrets, and valid as UTF-8."""
    return scrub(text).encode(errors="backslashreplace").decode()


def without_signatures(text: str) -> str:
    return _URL_QUERY.sub(r"\1", text) + queries_digest(text) if "://" in text else text


def queries_digest(text: str) -> str:
    """A digest of the URL queries that `scrub` hides, without their signatures. Empty if nothing else is in them."""
    queries = [query.rstrip('"],') for _, query in _URL_QUERY.findall(text)] if "://" in text else []
    kept = [part for query in queries for part in query.split("&") if not _SIGNATURE.match(part)]
    return hashlib.sha256(repr(kept).encode(errors="backslashreplace")).hexdigest()[:16] if kept else ""
