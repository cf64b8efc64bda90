"""Garbage collection. Data is deleted a grace period after the last reference to it, so it races with nobody."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from warmstart.model.records import Record
from warmstart.policy import Retention
from warmstart.registry.catalog import Entry
from warmstart.registry.paths import KEY_PATTERN, Scope
from warmstart.registry.registry import Registry
from warmstart.rules import lifecycle
from warmstart.rules.lifecycle import DAY
from warmstart.stores.base import Item


class Removal(Struct, frozen=True):
    """One thing that garbage collection deleted, or would delete."""

    namespace: str
    key: str
    action: str
    why: str
    bytes: int = 0


def overdue(entries: Sequence[Entry], retention: Retention, now: float) -> list[tuple[Entry, str]]:
    """The entries that retention ends: the old ones, and then the least recently used."""
    chosen, total = [], 0
    for entry in sorted((entry for entry in entries if entry.record.live()), key=lambda entry: -entry.last_used):
        if entry.stored <= retention.max_bytes:  # One that can never fit pushes out no other.
            total += entry.stored
        if entry.last_used < now - retention.max_age_days * DAY:
            chosen.append((entry, f"unused for over {retention.max_age_days} days"))
        elif max(total, entry.stored) > retention.max_bytes:
            chosen.append((entry, f"the store is over {retention.max_bytes} bytes"))
    return chosen


def collect(registry: Registry, scopes: Sequence[Scope], *, dry_run: bool) -> list[Removal]:
    if not dry_run:
        registry.require_writes()
    return _Collector(registry, dry_run).run(scopes)


class _Collector:
    def __init__(self, registry: Registry, dry_run: bool) -> None:
        self._registry = registry
        self._retention = registry.policy.retention
        self._dry_run = dry_run
        self._now = registry.clock()
        self._past_grace = self._now - self._retention.grace_seconds
        self._too_old = self._now - self._retention.max_age_days * DAY
        self._removals: list[Removal] = []

    def run(self, scopes: Sequence[Scope]) -> list[Removal]:
        entries = self._registry.catalog.entries(scopes)
        for scope in scopes:
            own = {entry.key: entry for entry in entries if entry.scope == scope}
            self._sweep_data(scope, own)
            self._sweep_documents(scope, own)
        for entry, why in overdue(entries, self._retention, self._now):
            self._expire(entry, why)
        return self._removals

    def _expire(self, entry: Entry, why: str) -> None:
        def rule(record: Record) -> Record:
            if record.live() == entry.record.live():  # Else it came back to life since it was listed.
                for generation in record.live():
                    record = lifecycle.discard(record, generation.id, "expired", "gc", why, self._now)
            return record

        self._removals.append(Removal(entry.scope.name, entry.key, "expire", why, entry.stored))
        if not self._dry_run:
            self._registry.records.change(entry.scope.record(entry.key), rule)

    def _sweep_data(self, scope: Scope, entries: dict[str, Entry]) -> None:
        """Lists the data before it reads the records: whatever is listed already had its lease written."""
        folder = scope.folder("data")
        found: dict[str, dict[str, list[Item]]] = defaultdict(lambda: defaultdict(list))
        for item in self._registry.store.items(folder):
            key, _, rest = item.name.removeprefix(folder).partition("/")
            found[key][rest.partition("/")[0]].append(item)
        for key in sorted(found.keys() | {key for key, entry in entries.items() if entry.record.retired}):
            generations, is_key = found[key], KEY_PATTERN.fullmatch(key)
            record, distrust = self._registry.records.survey(scope.record(key)) if is_key else (Record(), "")
            if distrust:
                continue  # It may be another signer's. It goes once its record has aged away.
            gone = {
                name for name in {*generations, *record.retired} if self._is_garbage(record, name, generations[name])
            }
            for name in sorted(name for name in gone if generations[name]):
                why = "retired generation" if name in record.retired else "abandoned upload"
                self._delete(scope, key, why, generations[name])
            if not self._dry_run and not gone.isdisjoint(record.retired):
                self._forget(scope, key, gone)

    def _forget(self, scope: Scope, key: str, gone: set[str]) -> None:
        self._registry.records.change(
            scope.record(key), lambda r: replace(r, retired={g: at for g, at in r.retired.items() if g not in gone})
        )

    def _is_garbage(self, record: Record, generation: str, items: list[Item]) -> bool:
        if record.find(generation) or lifecycle.holds_lease(record, generation, self._past_grace):
            return False
        return max([record.retired.get(generation, 0.0), *(item.modified for item in items)]) < self._past_grace

    def _sweep_documents(self, scope: Scope, entries: dict[str, Entry]) -> None:
        # Hits do not touch a record. For another signer's entry, only the age of its usage shows that it is in use.
        touched: set[str] = set()
        for kind in ("usage", "records", "workloads", "groups", "checks"):
            for item in self._registry.store.items(scope.folder(kind)):
                key = item.name.rpartition("/")[2]
                entry = entries.get(key)
                if item.modified >= self._too_old:
                    touched.add(key)
                elif key not in touched and not (entry and self._still_matters(entry)):
                    self._delete(scope, key if entry else "", f"old document in {kind}", [item])

    def _still_matters(self, entry: Entry) -> bool:
        record = entry.record
        if record.live() or record.retired or record.held:
            return True
        return max(record.uncacheable_until, entry.last_used) > self._too_old

    def _delete(self, scope: Scope, key: str, why: str, items: list[Item]) -> None:
        self._removals.append(Removal(scope.name, key, "delete", why, sum(item.size for item in items)))
        if not self._dry_run:
            for item in items:
                self._registry.store.delete(item.name)
