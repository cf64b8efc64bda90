"""Lists and reads what garbage collection needs to know of one scope. It changes nothing."""

import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from warmstart.model.records import Record, Usage
from warmstart.registry.catalog import Entry, entries_of
from warmstart.registry.paths import CHECK_PATTERN, DATA_PATTERN, DOCUMENT_PATTERN, KEY_PATTERN, Scope
from warmstart.registry.registry import Registry
from warmstart.registry.signed_documents import Loaded
from warmstart.rules import erasure
from warmstart.stores.base import CHECK_CONTENTS, Item

_SAYS_PINNED = re.compile(rb'"pinned"\s*:\s*true')


@dataclass(frozen=True)
class Document:
    """An object with the name of a document."""

    # The name of its folder, and its own without any slot.
    kind: str
    id: str
    item: Item
    loaded: Loaded[Any]
    has_old_text: bool = False


@dataclass
class Inventory:
    """All that is in a scope's folders."""

    scope: Scope
    entries: dict[str, Entry] = field(default_factory=dict)
    documents: list[Document] = field(default_factory=list)
    # Packs and manifests, by key and generation.
    data: dict[str, dict[str, list[Item]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    # What a test of the store has left behind.
    checks: list[Item] = field(default_factory=list)
    # The keys of the unusable records that say that they are pinned.
    claimed_pins: set[str] = field(default_factory=set)
    # The objects that warmstart would not have written. There may be millions, so they are only counted.
    foreign_objects: int = 0
    foreign_bytes: int = 0

    def records(self) -> dict[str, Document]:
        return {each.id: each for each in self.documents if each.kind == "records"}

    def count_foreign(self, item: Item) -> None:
        self.foreign_objects += 1
        self.foreign_bytes += item.size


def says_pinned(stored: bytes) -> bool:
    """Whether a record that cannot be verified or read, and may not even be JSON, claims to be pinned."""
    return bool(_SAYS_PINNED.search(stored))


def take(registry: Registry, scope: Scope) -> Inventory:
    """Lists the data before it reads the records, so that they show the lease of every upload in the listing."""
    store, catalog, found = registry.store, registry.catalog, Inventory(scope)

    def listed(kind: str, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], Item]]:
        folder = scope.folder(kind)
        for item in store.items(folder):
            if match := pattern.fullmatch(item.name.removeprefix(folder)):
                yield match, item
            else:
                found.count_foreign(item)

    for match, item in listed("data", DATA_PATTERN):
        found.data[match["key"]][match["generation"]].append(item)
    for _, item in listed("checks", CHECK_PATTERN):
        if stored := store.get(item.name, max(map(len, CHECK_CONTENTS))):
            (found.checks.append if stored.data in CHECK_CONTENTS else found.count_foreign)(item)
    items = {
        kind: [item for _, item in listed(kind, KEY_PATTERN if kind == "records" else DOCUMENT_PATTERN)]
        for kind in registry.documents()
    }
    records = catalog.record_cache.read(scope.folder("records"), items["records"])
    usage = catalog.usage_cache.read(scope.folder("usage"), items["usage"])
    found.entries = {entry.key: entry for entry in entries_of(scope, records, usage)}

    def document(kind: str, item: Item) -> Document:
        name = item.name.rpartition("/")[2]
        loaded: Loaded[Any]
        if kind in ("records", "usage"):
            loaded = records[name] if kind == "records" else usage[name]
            has_old_text = erased(loaded.document) != loaded.document
        else:
            loaded, stored = registry.documents()[kind].load(item.name)
            has_old_text = kind == "groups" and stored is not None and erasure.OLD_FAILURE_FIELD in stored.data
        return Document(kind, name.partition(".")[0], item, loaded, has_old_text)

    def claims_pin(key: str) -> bool:
        stored = registry.records.load(scope.record(key))[1]
        return stored is not None and says_pinned(stored.data)

    with ThreadPoolExecutor(store.readers) as pool:
        each = pool.map if store.readers > 1 else map
        found.documents = list(each(lambda pair: document(*pair), [(k, item) for k in items for item in items[k]]))
        unusable = [key for key, loaded in records.items() if loaded.problem]
        found.claimed_pins = {key for key, is_so in zip(unusable, each(claims_pin, unusable), strict=True) if is_so}
    return found


def erased(document: Any) -> Any:
    """A document of any kind, without the free text that the previous release stored."""
    if isinstance(document, Record):
        return erasure.erased_record(document)
    return erasure.erased_usage(document) if isinstance(document, Usage) else document
