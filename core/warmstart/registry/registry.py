"""A store's documents and data, opened with its signing keys."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from warmstart.archive.manifest import Blobs
from warmstart.errors import RefusedError
from warmstart.model.records import Group, InputList, Record, TrialSlots, Usage, Workload
from warmstart.policy import Mode, Policy
from warmstart.reasons import Reason
from warmstart.registry.catalog import Catalog, Entry
from warmstart.registry.paths import ROOT, Scope
from warmstart.registry.searches import Searches
from warmstart.registry.signed_documents import Documents
from warmstart.registry.signing import Keyring
from warmstart.stores.base import Store, StoreBlobs, check_conditional_writes

_LEAST_ROOM_BYTES = 1 << 20


class Room(NamedTuple):
    """How much more a store takes."""

    # Until retention removes entries, or publishes are refused.
    free_bytes: int
    # The share of what it may hold before it refuses publishes. 0 if it never does.
    fullness: float


class RecentFailures(Protocol):
    """The pods and servers that have failed lately, which stand in for marks where the store may not be written."""

    def add(self, name: str) -> None: ...

    def __contains__(self, name: str) -> bool: ...


class Registry:
    """One store, with the keys that sign it and the policy that governs it."""

    def __init__(self, store: Store, keyring: Keyring, policy: Policy, clock: Callable[[], float] = time.time) -> None:
        self.store = store
        self.keyring = keyring
        self.policy = policy
        self.clock = clock
        self.records = Documents(store, keyring, Record)
        self.usage = Documents(store, keyring, Usage, moves_on=True)
        self.workloads = Documents(store, keyring, Workload, moves_on=True)
        self.groups = Documents(store, keyring, Group, moves_on=True)
        self.trial_slots = Documents(store, keyring, TrialSlots, moves_on=True)
        self.inputs = Documents(store, keyring, InputList, moves_on=True)
        self.catalog = Catalog(store, keyring)
        self.searches = Searches(self.catalog, clock)
        self.recent_failures: RecentFailures | None = None
        self._conditional_writes_work = False

    @property
    def writes(self) -> bool:
        return self.policy.mode is Mode.READ_WRITE

    def documents(self) -> dict[str, Documents[Any]]:
        """Every kind of document, by the name of its folder."""
        return {
            "records": self.records,
            "usage": self.usage,
            "workloads": self.workloads,
            "groups": self.groups,
            "trials": self.trial_slots,
            "inputs": self.inputs,
        }

    def require_writes(self) -> None:
        if not self.writes:
            raise RefusedError(f"the mode is {self.policy.mode}, so nothing may be written; set it to ReadWrite first")

    def require_conditional_writes(self, scope: Scope) -> None:
        if not self._conditional_writes_work:
            check_conditional_writes(self.store, scope.folder("checks"))
            self._conditional_writes_work = True

    def why_full(self) -> str:
        """Returns why the store is full, or an empty string."""
        if (space := self.store.space()) and space.used + _LEAST_ROOM_BYTES > space.capacity:
            largest = max(space.by_scope, key=space.by_scope.__getitem__, default="")
            is_elsewhere = largest and not largest.startswith(ROOT)
            where = ", and the largest namespace is under another CompileCache's prefix" if is_elsewhere else ""
            return Reason.STORE_FULL.sentence(f"its volume holds {space.used} bytes{where}")
        most = self.policy.retention.full_bytes
        if not most or (stored := sum(item.size for item in self.store.items(ROOT))) < most:
            return ""
        return f"the store holds {stored} bytes, and `retention.fullBytes` is {most}; enlarge it, or delete entries"

    def why_over_limit(self, scope: Scope) -> str:
        """Says that a namespace's pins fill its limit. Retention keeps its other entries within that."""
        if most := self.policy.retention.max_bytes_per_namespace:
            records = self.catalog.records(Scope(scope.name)).values()
            if sum(each.stored for record in records if record.pinned for each in record.live()) >= most:
                return f"pinned caches fill the {most} bytes of `retention.maxBytesPerNamespace`; unpin some"
        return ""

    def room(self, stored: int) -> Room:
        """Returns the room that is left beside that many bytes of entries."""
        retention, space = self.policy.retention, self.store.space()
        hard = [(space.used, space.capacity)] if space else []
        hard += [(stored, retention.full_bytes)] if retention.full_bytes else []
        left = min(most - used for used, most in [*hard, (stored, retention.max_bytes)])
        return Room(max(left, 0), max((used / max(most, 1) for used, most in hard), default=0.0))

    def entry(self, scope: Scope, key: str) -> Entry:
        record = self.records.read_with_problems(scope.record(key))
        return Entry(scope, key, record.document, self.usage.read(scope.usage(key)), record.problem)

    def blobs(self, scope: Scope, key: str, generation: str) -> Blobs:
        return StoreBlobs(self.store, scope.generation(key, generation))
