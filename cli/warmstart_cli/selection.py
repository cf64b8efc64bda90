"""Chooses entries by key, model, image, workload and age."""

import functools
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import click

from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.registry.catalog import EntrySummary

E = TypeVar("E", bound=EntrySummary)
_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_KINDS = {
    **dict.fromkeys(("deploy", "deployment", "deployments", "deployment.apps"), "Deployment"),
    **dict.fromkeys(("sts", "statefulset", "statefulsets", "statefulset.apps"), "StatefulSet"),
    **dict.fromkeys(("lws", "leaderworkerset", "leaderworkersets"), "LeaderWorkerSet"),
    "leaderworkerset.leaderworkerset.x-k8s.io": "LeaderWorkerSet",
}


@dataclass(frozen=True)
class Selection:
    """An entry must match one of the keys, if there are any, and all else that is given."""

    prefixes: tuple[str, ...] = ()
    model: str | None = None
    image: str | None = None
    workload: str | None = None
    older_than: float | None = None
    newer_than: float | None = None

    @property
    def prefix(self) -> str:
        """What all chosen keys begin with."""
        return self.prefixes[0] if len(self.prefixes) == 1 else ""

    @property
    def is_one_key(self) -> bool:
        return bool(self.prefix) and self == Selection(self.prefixes)

    def of(self, entries: Sequence[E]) -> list[E]:
        wanted, now = {_full_key(entries, prefix) for prefix in self.prefixes}, time.time()
        return [each for each in entries if (not wanted or each.key in wanted) and self._matches(each, now)]

    def _matches(self, entry: EntrySummary, now: float) -> bool:
        age, workload = now - entry.published_at, self.workload and (workload_named(self.workload) or self.workload)
        return (
            _is_like(entry.model, self.model)
            and _is_like(entry.image, self.image)
            and (_is_like(entry.workload, workload) or _is_like(entry.workload.partition("/")[2], workload))
            and (self.older_than is None or (entry.published_at > 0 and age > self.older_than))
            and (self.newer_than is None or age < self.newer_than)
        )


def workload_named(text: str) -> str:
    """Returns `Deployment/llm` for `deploy/llm`, or an empty string if that is no kind of workload."""
    kind, _, name = text.rpartition("/")
    return f"{_KINDS[kind.lower()]}/{name}" if kind.lower() in _KINDS else ""


def with_selection(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the keys and the selectors, and passes them as `selection`."""

    @click.argument("prefixes", metavar="[KEY]...", nargs=-1)
    @click.option("--model", help="Only this model's. In this and the next two, * matches any text.")
    @click.option("--image", help="Only those that a pod with this image published.")
    @click.option("--workload", help="Only those that it published, as deploy/NAME or NAME.")
    @click.option("--older-than", metavar="AGE", callback=_seconds, help="Published that long ago, as 12h or 30d.")
    @click.option("--newer-than", metavar="AGE", callback=_seconds, help="Published since then.")
    @functools.wraps(command)
    def wrapper(*arguments: Any, **options: Any) -> None:
        selection = Selection(**{name: options.pop(name) for name in Selection.__dataclass_fields__})
        return command(*arguments, selection=selection, **options)

    return wrapper


def pick(entries: Sequence[E], prefix: str) -> E:
    """Returns the one entry that a key names."""
    first, *others = found = Selection((prefix,)).of(entries)
    if others:
        names = ", ".join(entry.namespace for entry in found[:6])
        raise WarmstartError(f"{prefix!r} matches several entries (in {names}); give -n or --cache")
    return first


def name_of(entry: EntrySummary) -> str:
    return f"{entry.namespace}/{entry.key[: keys.SHORT]}"


def _full_key(entries: Sequence[EntrySummary], prefix: str) -> str:
    found = {entry.key: entry for entry in entries if prefix and entry.key.startswith(prefix.lower())}
    if not found:
        raise WarmstartError(f"no entry's key starts with {prefix!r}; `warmstart ls` lists them")
    if len(found) > 1:
        names = ", ".join(map(name_of, list(found.values())[:6]))
        raise WarmstartError(f"{prefix!r} matches several entries ({names}); give more of the key")
    return next(iter(found))


def _is_like(value: str, pattern: str | None) -> bool:
    """An entry with no such value matches nothing, so that an empty shell variable selects none."""
    return pattern is None or (bool(value) and fnmatchcase(value, pattern.strip().replace("[", "[[]")))


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,6})([mhdw])", text.strip())):
        raise click.BadParameter("give a number and m, h, d or w, as in 30d")
    return int(found[1]) * _UNITS[found[2]]
