"""Garbage collection, which may run while pods use the store.

Data is deleted a grace period after the last reference to it. A record is deleted under a lease, so that no pod can
begin to publish meanwhile. A conditional delete would not do: MinIO ignores the condition.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from warmstart.errors import NewerFormatError
from warmstart.model.records import EvidenceKind, Record, Upload
from warmstart.policy import Retention
from warmstart.registry.catalog import Entry
from warmstart.registry.paths import KEY_PATTERN, Scope
from warmstart.registry.registry import Registry
from warmstart.registry.signed_documents import Documents, Loaded
from warmstart.rules import lifecycle
from warmstart.rules.blame import DAY
from warmstart.stores.base import Item

# No agent can use this lease, since it is no valid generation id. It lasts far longer than a delete request can.
_LEASE_HOLDER = "gc"
_LEASE_SECONDS = 300


class Removal(Struct, frozen=True):
    """One thing that garbage collection removed, or would remove. Its action is `expire` or `delete`.

    The action `keep` reports one that is due, but that only a newer release may remove.
    """

    namespace: str
    key: str
    action: str
    why: str
    bytes: int = 0


def overdue(entries: Sequence[Entry], retention: Retention, now: float) -> list[tuple[Entry, str]]:
    """The entries to expire, each with why: those unused for too long, then the least recently used."""
    chosen, total = [], sum(entry.stored for entry in entries if entry.record.pinned)
    unpinned = (entry for entry in entries if entry.record.live() and not entry.record.pinned)
    for entry in sorted(unpinned, key=lambda entry: -entry.last_used):
        if entry.stored <= retention.max_bytes:  # An entry larger than the whole limit must not evict others.
            total += entry.stored
        if entry.last_used < now - retention.max_age_days * DAY:
            chosen.append((entry, f"unused for over {retention.max_age_days} days"))
        elif max(total, entry.stored) > retention.max_bytes:
            chosen.append((entry, f"the store is over {retention.max_bytes} bytes"))
    return chosen


def collect(registry: Registry, scopes: Sequence[Scope], *, dry_run: bool) -> list[Removal]:
    if not dry_run:
        registry.require_writes()
    return _Collector(registry, dry_run).run([*scopes, *(scope.for_builds() for scope in scopes)])


def delete(registry: Registry, scope: Scope, key: str) -> None:
    """Removes an entry and its files at once, whoever signed it. A pod that is downloading it starts cold."""
    registry.require_writes()
    registry.require_conditional_writes(scope)
    store, emptied = registry.store, Record(upload=_lease(registry))
    registry.records.change(scope.record(key), lambda _: emptied)
    for item in list(store.items(f"{scope.folder('data')}{key}/")):
        store.delete(item.name)
    store.delete(scope.usage(key))
    store.delete(scope.record(key))


def _lease(registry: Registry) -> Upload:
    return Upload(_LEASE_HOLDER, registry.clock() + _LEASE_SECONDS, reduced=False, grows=False)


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
            # It may have been published to, or pinned, since it was listed.
            if record.live() == entry.record.live() and not record.pinned:
                for generation in record.live():
                    record = lifecycle.discard(record, generation.id, EvidenceKind.EXPIRED, "gc", why, self._now)
            return record

        try:
            if entry.needs_upgrade:
                raise NewerFormatError(entry.needs_upgrade)
            if not self._dry_run:
                self._registry.records.change(entry.scope.record(entry.key), rule)
        except NewerFormatError as error:
            self._removals.append(Removal(entry.scope.name, entry.key, "keep", str(error)))
        else:
            self._removals.append(Removal(entry.scope.name, entry.key, "expire", why, entry.stored))

    def _sweep_data(self, scope: Scope, entries: dict[str, Entry]) -> None:
        """Lists the data before it reads the records, so that they show the lease of every upload in the listing."""
        folder = scope.folder("data")
        found: dict[str, dict[str, list[Item]]] = defaultdict(lambda: defaultdict(list))
        for item in self._registry.store.items(folder):
            key, _, rest = item.name.removeprefix(folder).partition("/")
            found[key][rest.partition("/")[0]].append(item)
        for key in sorted(found.keys() | {key for key, entry in entries.items() if entry.record.retired}):
            generations, is_key = found[key], KEY_PATTERN.fullmatch(key)
            listed = entries[key].record if key in entries else Record()
            if not listed.retired and all(map(listed.find, generations)):
                continue  # All of it was in use a moment ago.
            loaded = self._registry.records.read_with_problems(scope.record(key)) if is_key else Loaded(Record())
            if loaded.distrust or loaded.needs_upgrade:
                continue  # Another signer or a newer release may use this data. It is kept while the record exists.
            record = loaded.document
            gone = {
                name for name in {*generations, *record.retired} if self._is_garbage(record, name, generations[name])
            }
            for name in sorted(name for name in gone if generations[name]):
                why = "retired generation" if name in record.retired else "abandoned upload"
                self._delete(scope, key, why, generations[name])
            if not self._dry_run and not gone.isdisjoint(record.retired):
                self._forget(scope, key, gone)

    def _forget(self, scope: Scope, key: str, gone: set[str]) -> None:
        with suppress(NewerFormatError):
            self._registry.records.change(
                scope.record(key), lambda r: replace(r, retired={g: at for g, at in r.retired.items() if g not in gone})
            )

    def _is_garbage(self, record: Record, generation: str, items: list[Item]) -> bool:
        if record.find(generation) or lifecycle.holds_lease(record, generation, self._past_grace):
            return False
        return max([record.retired.get(generation, 0.0), *(item.modified for item in items)]) < self._past_grace

    def _sweep_documents(self, scope: Scope, entries: dict[str, Entry]) -> None:
        registry, store = self._registry, self._registry.store
        kinds: dict[str, Documents[Any] | None] = {
            "usage": registry.usage,
            "records": registry.records,
            "workloads": registry.workloads,
            "groups": registry.groups,
            "checks": None,
        }
        # Hits do not touch a record. For another signer's entry, only the age of its usage shows that it is in use.
        touched: set[str] = set()
        for kind, documents in kinds.items():
            for item in store.items(scope.folder(kind)):
                key = item.name.rpartition("/")[2]
                entry = entries.get(key)
                if item.modified >= self._too_old:
                    touched.add(key)
                elif key not in touched and not (entry and self._is_needed(entry)):
                    self._delete_document(scope, kind, documents, item, entry)

    def _delete_document(
        self, scope: Scope, kind: str, documents: Documents[Any] | None, item: Item, entry: Entry | None
    ) -> None:
        key = entry.key if entry else ""
        try:
            if refusal := documents and documents.read_with_problems(item.name).needs_upgrade:
                raise NewerFormatError(refusal)
            if kind != "records" or not entry or self._dry_run or self._take_lease(entry):
                self._delete(scope, key, f"old document in {kind}", [item])
        except NewerFormatError as error:
            self._removals.append(Removal(scope.name, key, "keep", str(error)))

    def _take_lease(self, entry: Entry) -> bool:
        """Fails if the record has changed since it was listed."""
        leased = replace(entry.record, upload=_lease(self._registry))
        return self._registry.records.decide(
            entry.scope.record(entry.key),
            lambda record: (leased, True) if record in (entry.record, leased) else (record, False),
        )

    def _is_needed(self, entry: Entry) -> bool:
        record = entry.record
        if record.live() or record.retired or record.held or record.pinned:
            return True
        return max(record.uncacheable_until, entry.last_used) > self._too_old

    def _delete(self, scope: Scope, key: str, why: str, items: list[Item]) -> None:
        self._removals.append(Removal(scope.name, key, "delete", why, sum(item.size for item in items)))
        if not self._dry_run:
            for item in items:
                self._registry.store.delete(item.name)
