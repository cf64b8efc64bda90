"""A view of a store's entries, for people and for the controller."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic

from msgspec import Struct

from warmstart.model import keys
from warmstart.model.keys import Factors, Subject
from warmstart.model.records import Evidence, EvidenceKind, Record, Usage
from warmstart.model.reports import StartSummary
from warmstart.registry.paths import DOCUMENT_PATTERN, KEY_PATTERN, ROOT, SCOPE_PATTERN, Scope, slot_names, with_builds
from warmstart.registry.signed_documents import D, Documents, Loaded
from warmstart.registry.signing import Keyring
from warmstart.rules import borrowing
from warmstart.rules.blame import strikes_that_count
from warmstart.stores.base import Item, Store

UNTRUSTED = "Untrusted"
# The kinds of entry: an engine's compile cache, and what all engines with the same builds share.
CACHE = "cache"
BYTECODE = "bytecode"
_GENTLE_READERS = 2


class GenerationView(Struct, rename="camel", frozen=True):
    """A generation as the commands and the CompileCacheEntry show it."""

    id: str
    validated: bool
    publisher: str
    published_at: float
    manifest: str
    files: int
    size: int
    stored: int
    reduced: bool
    strikes: int
    cold_compile_seconds: float


class EntrySummary(Struct, rename="camel", frozen=True, kw_only=True):
    """What `ls` prints, and the selectors read."""

    key: str
    namespace: str
    state: str
    model: str
    gpu: str
    role: str
    size: int
    hits: int
    last_used: float
    pinned: bool = False
    kind: str = CACHE
    engine: str = ""
    trials: int = 0
    stored: int = 0
    # The pod's first rank and data-parallel index, if its server spans pods.
    rank: str = ""
    # Of its latest publish.
    image: str = ""
    workload: str = ""
    published_at: float = 0.0
    # For each generation that a pod may still run, the first characters of the keys whose kernels it holds.
    lenders: dict[str, list[str]] = {}
    # Those of the generations in use.
    borrows_from: list[str] = []

    @property
    def scope(self) -> Scope:
        return Scope(self.namespace, of_builds=self.kind == BYTECODE)


class EntryView(EntrySummary, rename="camel", frozen=True, kw_only=True):
    """What `show` prints, and the status of a CompileCacheEntry."""

    quarantines: int
    uncacheable_until: float
    generations: list[GenerationView]
    evidence: list[Evidence]
    starts: list[StartSummary]
    factors: Factors
    problem: str = ""

    def summary(self) -> EntrySummary:
        return EntrySummary(**{name: getattr(self, name) for name in EntrySummary.__struct_fields__})


class Entry(Struct, frozen=True):
    """All that a store holds about one key in one scope."""

    scope: Scope
    key: str
    record: Record
    usage: Usage
    # Why the record is shown as empty: its signature is not accepted, or this release cannot read it.
    distrust: str = ""

    @property
    def last_used(self) -> float:
        return max([self.usage.last_used, *(evidence.at for evidence in self.record.evidence)])

    @property
    def stored(self) -> int:
        return sum(generation.stored for generation in self.record.live())

    @property
    def is_listed(self) -> bool:
        """Whether anything was ever published under this key, or its record cannot be used."""
        return bool(self.record.evidence or self.distrust)

    def view(self, now: float) -> EntryView:
        record, subject, live = self.record, Subject.of(self.record.factors), self.record.live()
        publishes = [each.at for each in record.evidence if each.what is EvidenceKind.PUBLISHED]
        generations = [
            GenerationView(
                id=each.id,
                validated=each is record.validated,
                publisher=each.publisher,
                published_at=each.published_at,
                manifest=each.build.manifest,
                files=each.files,
                size=each.size,
                stored=each.stored,
                reduced=each.reduced,
                strikes=len(strikes_that_count(record, each.id, self.usage.starts, now)),
                cold_compile_seconds=each.build.cold.compile_seconds,
            )
            for each in live
        ]
        return EntryView(
            key=self.key,
            namespace=self.scope.name,
            state=UNTRUSTED if self.distrust else record.state(now).value,
            model=subject.model,
            engine=subject.engine,
            gpu=subject.gpu,
            role=subject.role,
            size=live[0].size if live else 0,
            hits=self.usage.hits,
            last_used=self.last_used,
            quarantines=record.quarantines,
            uncacheable_until=record.uncacheable_until,
            generations=generations,
            evidence=record.evidence,
            starts=self.usage.starts,
            factors=record.factors,
            problem=self.distrust,
            pinned=record.pinned,
            kind=BYTECODE if self.scope.of_builds else CACHE,
            trials=self.usage.trials,
            stored=self.stored,
            rank=keys.place(record.factors).removesuffix("/0") if keys.spans_pods(record.factors) else "",
            image=record.image,
            workload=record.workload or (live[-1].workload if live else ""),
            published_at=live[-1].published_at if live else max(publishes, default=0.0),
            borrows_from=sorted({key[: keys.SHORT] for each in live for key in each.build.lenders}),
            lenders=borrowing.lenders_by_generation(record),
        )


class DocumentCache(Generic[D]):
    """The documents of a folder, read again only when the listing says that they changed."""

    def __init__(self, store: Store, documents: Documents[D], names: re.Pattern[str]) -> None:
        self._store = store
        self._documents = documents
        self._names = names
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._known: dict[str, dict[str, tuple[str, Loaded[D]]]] = {}

    def read(self, folder: str, listing: Iterable[Item] | None = None, *, gently: bool = False) -> dict[str, Loaded[D]]:
        """Reads the folder's documents. By their names within the folder. Objects with other names are left out.

        `gently` takes fewer threads, for a process that answers others meanwhile.
        """
        readers = min(self._store.readers, _GENTLE_READERS) if gently else self._store.readers
        items = self._store.items(folder) if listing is None else listing
        listed = {item.name.removeprefix(folder): item.stamp for item in items}
        stamps = {key: stamp for key, stamp in listed.items() if self._names.fullmatch(key)}
        with self._locks[folder], ThreadPoolExecutor(readers) as pool:
            known = {key: pair for key, pair in self._known.get(folder, {}).items() if pair[0] == stamps.get(key)}
            stale = [key for key in stamps if key not in known]
            read_each = pool.map if readers > 1 else map  # Handing over to one thread only adds time.
            loaded = read_each(self._documents.load, [folder + key for key in stale])
            for key, (found, stored) in zip(stale, loaded, strict=True):
                known[key] = stamps[key] if stored and stored.data else "", found  # It may be readable next time.
            self._known[folder] = known
        return {key: found for key, (_, found) in known.items()}


class Catalog:
    """Lists a store's entries, and reads again only the documents that changed."""

    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self.record_cache = DocumentCache(store, Documents(store, keyring, Record), KEY_PATTERN)
        self.usage_cache = DocumentCache(store, Documents(store, keyring, Usage), DOCUMENT_PATTERN)

    def scopes(self) -> list[Scope]:
        return [Scope(name) for name in self._store.folders(ROOT) if SCOPE_PATTERN.fullmatch(name)]

    def signers(self, scope: Scope) -> set[str]:
        """The trusted keys that have signed the scope's records and usage."""
        found = set[str]()
        for part in with_builds([scope]):
            found.update(each.signer for each in self.record_cache.read(part.folder("records")).values())
            found.update(each.signer for each in self.usage_cache.read(part.folder("usage")).values())
        return found - {""}

    def records(self, scope: Scope) -> dict[str, Record]:
        found = self.record_cache.read(scope.folder("records"), gently=True)
        return {key: each.document for key, each in found.items()}

    def entries(self, scopes: Iterable[Scope], prefix: str = "") -> list[Entry]:
        """Every key that has a record or was asked for. With a prefix, only the keys that begin with it are read."""

        def read(cache: DocumentCache[D], folder: str) -> dict[str, Loaded[D]]:
            return cache.read(
                folder, [item for item in self._store.items(folder) if item.name.startswith(folder + prefix)]
            )

        return [
            entry
            for scope in scopes
            for entry in entries_of(
                scope, read(self.record_cache, scope.folder("records")), read(self.usage_cache, scope.folder("usage"))
            )
        ]


def entries_of(scope: Scope, records: dict[str, Loaded[Record]], usage: dict[str, Loaded[Usage]]) -> list[Entry]:
    """Joins each key's record with the usage that the registry reads for it."""
    entries, no_record, no_usage = [], Loaded(Record()), Loaded(Usage())
    for key in sorted(records.keys() | {name.partition(".")[0] for name in usage}):
        slots = (usage.get(name, no_usage) for name in slot_names(key))
        record, used = records.get(key, no_record), next((each for each in slots if not each.problem), no_usage)
        entries.append(Entry(scope, key, record.document, used.document, record.problem))
    return entries
