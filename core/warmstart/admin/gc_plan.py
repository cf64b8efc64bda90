"""What garbage collection does, as pure functions from inventories to steps.

It deletes only what is provably ours: a document whose signature was verified, data with our names under a trusted
record, and our own checks. All else stays and is listed, unless a person asks for what cannot be verified to go.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from warmstart.admin.inventory import Document, Inventory
from warmstart.model import keys
from warmstart.model.records import Record
from warmstart.policy import Retention
from warmstart.registry.catalog import Entry
from warmstart.registry.paths import HINTS, ROOT, Scope
from warmstart.rules import borrowing, lifecycle
from warmstart.rules.blame import DAY
from warmstart.stores.base import LINK_SECONDS, Item, Space

# The rest is for uploads, and for removed caches in their grace period.
_VOLUME_SHARE = 0.7


class Action(StrEnum):
    """What garbage collection does with a thing."""

    # An entry's generations are removed. A later run deletes their data.
    EXPIRE = "expire"
    # Likewise for a generation that holds a withdrawn lender's kernels.
    RECALL = "recall"
    DELETE = "delete"
    # A document loses the free text that the previous release stored.
    ERASE = "erase"
    KEEP = "keep"


class Removal(Struct, frozen=True):
    """One thing that garbage collection did, or would do. The key is empty if it concerns no single entry."""

    namespace: str
    key: str
    action: Action
    why: str
    bytes: int = 0


@dataclass(frozen=True)
class Step:
    """A Removal, and what it applies to: an entry as it was listed, a generation of it, documents, or plain objects."""

    scope: Scope
    removal: Removal
    entry: Entry | None = None
    generation: str = ""
    documents: Sequence[Document] = ()
    items: Sequence[Item] = ()
    # Whether it deletes what could not be verified.
    is_unverified: bool = False


def plan(inventories: Sequence[Inventory], retention: Retention, now: float, *, untrusted: bool) -> list[Step]:
    """The steps in order. With `untrusted`, what has our names but cannot be verified goes too, unless it is pinned."""
    planners = [_Planner(inventory, retention, now, untrusted) for inventory in inventories]
    entries = [entry for inventory in inventories for entry in inventory.entries.values()]
    steps = [step for planner in planners for step in planner.steps()]
    for entry, why in overdue(entries, retention, now):
        steps.append(Step(entry.scope, Removal(entry.scope.name, entry.key, Action.EXPIRE, why, entry.stored), entry))
    return steps


def fitted(retention: Retention, scopes: Sequence[Scope], space: Space | None) -> Retention:
    """The retention for a store whose volume is filling up. Only namespaces above an equal share give up any."""
    if space is None or space.used <= (room := int(space.capacity * _VOLUME_SHARE)):
        return retention
    share, sizes = room, sorted(space.by_scope.values())
    for done, size in enumerate(sizes):  # What a small namespace leaves of its share goes to the larger ones.
        share = room // (len(sizes) - done)
        room -= min(size, share)
    own = [space.by_scope.get(ROOT + scope.name, 0) for scope in scopes]
    most = sum(min(size, share) for size in own) if any(size > share for size in own) else retention.max_bytes
    return replace(
        retention, max_bytes=min(retention.max_bytes, most), grace_seconds=min(retention.grace_seconds, LINK_SECONDS)
    )


def overdue(entries: Sequence[Entry], retention: Retention, now: float) -> list[tuple[Entry, str]]:
    """The entries to expire, each with why: those unused for too long, then the largest namespace's least used."""
    chosen, too_much = [], f"the store is over {retention.max_bytes} bytes"
    sizes = Counter[str]()
    # By namespace, the most recently used first.
    removable = defaultdict[str, list[Entry]](list)
    for entry in sorted((entry for entry in entries if entry.record.live()), key=lambda entry: -entry.last_used):
        if entry.record.pinned:
            sizes[entry.scope.name] += entry.stored
        elif entry.scope.of_builds and keys.FactorName.FORMAT not in entry.record.factors:
            chosen.append((entry, "bytecode of the previous release, which may include private packages"))
        elif entry.last_used < now - retention.max_age_days * DAY:
            chosen.append((entry, f"unused for over {retention.max_age_days} days"))
        elif entry.stored > retention.max_bytes:  # An entry larger than the whole limit must not evict others.
            chosen.append((entry, too_much))
        else:
            sizes[entry.scope.name] += entry.stored
            removable[entry.scope.name].append(entry)
    for name, own in removable.items():
        while own and 0 < retention.max_bytes_per_namespace < sizes[name]:
            sizes[name] -= own[-1].stored
            chosen.append((own.pop(), f"its namespace is over {retention.max_bytes_per_namespace} bytes"))
    while sizes.total() > retention.max_bytes and any(removable.values()):
        largest = max((name for name in removable if removable[name]), key=sizes.__getitem__)
        entry = removable[largest].pop()
        sizes[largest] -= entry.stored
        chosen.append((entry, too_much))
    return chosen


def is_garbage(record: Record, generation: str, items: Sequence[Item], past_grace: float) -> bool:
    """Whether the last reference to a generation's data, and its last write, were before `past_grace`."""
    if record.find(generation) or lifecycle.holds_lease(record, generation, past_grace):
        return False
    return max([record.retired.get(generation, 0.0), *(item.modified for item in items)]) < past_grace


class _Planner:
    """Plans all but expiry for one scope."""

    def __init__(self, inventory: Inventory, retention: Retention, now: float, untrusted: bool) -> None:
        self._inventory = inventory
        self._scope = inventory.scope
        self._records = inventory.records()
        self._untrusted = untrusted
        self._now = now
        self._past_grace = now - retention.grace_seconds
        self._too_old = now - retention.max_age_days * DAY

    def steps(self) -> Iterator[Step]:
        yield from self._recalls()
        yield from self._trusted_data()
        yield from self._trusted_documents()
        yield from self._unusable_entries()
        yield from self._the_rest()

    def _recalls(self) -> Iterator[Step]:
        records = {key: document.loaded.document for key, document in self._records.items()}
        for key, record in records.items():
            if (after := borrowing.recall(record, records, self._now)) is not record:
                size = sum(each.stored for each in record.live() if not after.find(each.id))
                yield Step(self._scope, self._removal(key, Action.RECALL, after.evidence[-1].detail, size))

    def _trusted_data(self) -> Iterator[Step]:
        for key, document in self._records.items():
            entry, data = self._inventory.entries[key], self._inventory.data.get(key, {})
            for generation in [] if document.loaded.problem else sorted(data.keys() | entry.record.retired):
                items = data.get(generation, [])
                if is_garbage(entry.record, generation, items, self._past_grace):
                    why = "retired generation" if generation in entry.record.retired else "abandoned upload"
                    removal = self._removal(key, Action.DELETE, why, _size(items))
                    yield Step(self._scope, removal, entry, generation, items=items)

    def _trusted_documents(self) -> Iterator[Step]:
        with_old_text = []
        for document in self._inventory.documents:
            if document.loaded.problem:
                continue
            entry = self._inventory.entries.get(document.id) if document.kind in ("records", "usage") else None
            if not self._is_needed(document, entry):
                why = f"old document in {document.kind}"
                removal = self._removal(entry.key if entry else "", Action.DELETE, why, document.item.size)
                yield Step(self._scope, removal, entry, documents=[document])
            elif document.has_old_text:
                with_old_text.append(document)
        if with_old_text:
            why = f"text that the previous release stored, in {_counted(len(with_old_text), 'document')}"
            yield Step(self._scope, self._removal("", Action.ERASE, why, 0), documents=with_old_text)

    def _is_needed(self, document: Document, entry: Entry | None) -> bool:
        if document.kind == "inputs":
            # Its record may be a pinned one that cannot be read here, or have been written after the listing.
            is_used = bool(self._records) if document.id == HINTS else document.id in self._configurations
            return is_used or bool(self._inventory.claimed_pins) or document.item.modified >= self._past_grace
        if document.item.modified >= self._too_old:
            return True
        if entry is None:
            return False
        record = entry.record
        if record.live() or record.retired or record.held or record.pinned:
            return True
        # Without its record, data would no longer be provably ours.
        has_data = document.kind == "records" and bool(self._inventory.data.get(entry.key))
        return has_data or max(record.uncacheable_until, entry.last_used) > self._too_old

    @cached_property
    def _configurations(self) -> set[str]:
        return {keys.configuration(document.loaded.document.factors) for document in self._records.values()}

    def _unusable_entries(self) -> Iterator[Step]:
        for key, document in self._records.items():
            if problem := document.loaded.problem:
                data = self._data_of(key)
                size, is_pinned = document.item.size + _size(data), key in self._inventory.claimed_pins
                if self._untrusted and not is_pinned and not document.loaded.is_verified:
                    removal = self._removal(key, Action.DELETE, problem, size)
                    yield Step(self._scope, removal, documents=[document], items=data, is_unverified=True)
                else:
                    why = f"{problem}; it says that it is pinned" if is_pinned else problem
                    yield Step(self._scope, self._removal(key, Action.KEEP, why, size))

    def _the_rest(self) -> Iterator[Step]:
        """One step for each kind of object, however many there are."""
        inventory, pins = self._inventory, self._inventory.claimed_pins
        if checks := [item for item in inventory.checks if item.modified < self._too_old]:
            yield Step(self._scope, self._removal("", Action.DELETE, "old checks", _size(checks)), items=checks)
        if orphans := [item for key in inventory.data if key not in self._records for item in self._data_of(key)]:
            why = f"{_counted(len(orphans), 'object')} of data with no record"
            action = Action.DELETE if self._untrusted else Action.KEEP
            yield Step(self._scope, self._removal("", action, why, _size(orphans)), items=orphans, is_unverified=True)
        unusable: dict[Action, list[Document]] = {Action.DELETE: [], Action.KEEP: []}
        for document in inventory.documents:
            if document.loaded.problem and document.kind != "records":
                # A pinned entry cannot be found without its list of inputs.
                stays = document.loaded.is_verified or document.id in pins or (document.kind == "inputs" and pins)
                unusable[Action.DELETE if self._untrusted and not stays else Action.KEEP].append(document)
        for action, documents in unusable.items():
            if documents:
                why = f"{_counted(len(documents), 'document')} besides records that cannot be verified or read"
                removal = self._removal("", action, why, _size([each.item for each in documents]))
                yield Step(self._scope, removal, documents=documents, is_unverified=True)
        if inventory.foreign_objects:
            why = f"{_counted(inventory.foreign_objects, 'object')} that warmstart did not write"
            yield Step(self._scope, self._removal("", Action.KEEP, why, inventory.foreign_bytes))

    def _data_of(self, key: str) -> list[Item]:
        return [item for items in self._inventory.data.get(key, {}).values() for item in items]

    def _removal(self, key: str, action: Action, why: str, size: int) -> Removal:
        return Removal(self._scope.name, key, action, why, size)


def _size(items: Sequence[Item]) -> int:
    return sum(item.size for item in items)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
