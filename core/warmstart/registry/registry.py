"""A store's documents and data, opened with its signing keys."""

import threading
import time
from collections.abc import Callable

from cachetools import TTLCache

from warmstart.archive.manifest import Blobs
from warmstart.errors import RefusedError
from warmstart.model.records import Group, Record, Usage, Workload
from warmstart.policy import Mode, Policy
from warmstart.registry.catalog import Catalog
from warmstart.registry.paths import Scope
from warmstart.registry.signed_documents import Documents
from warmstart.registry.signing import Keyring
from warmstart.rules.lifecycle import DAY
from warmstart.stores.base import Store, StoreBlobs, check_conditional_writes

_GROUP_FAILURES_KEPT = 10_000


class Registry:
    """One store, with the keys that sign it and the policy that governs it."""

    def __init__(self, store: Store, keyring: Keyring, policy: Policy, clock: Callable[[], float] = time.time) -> None:
        self.store = store
        self.keyring = keyring
        self.policy = policy
        self.clock = clock
        self.records = Documents(store, keyring, Record)
        self.usage = Documents(store, keyring, Usage)
        self.workloads = Documents(store, keyring, Workload)
        self.groups = Documents(store, keyring, Group)
        self.catalog = Catalog(store, keyring)
        self._group_failures = TTLCache[tuple[str, str], bool](_GROUP_FAILURES_KEPT, DAY, clock)
        self._lock = threading.Lock()
        self._conditional_writes_work = False

    @property
    def writes(self) -> bool:
        return self.policy.mode is Mode.READ_WRITE

    def require_writes(self) -> None:
        if not self.writes:
            raise RefusedError(f"the mode is {self.policy.mode}, so nothing may be written; set it to ReadWrite first")

    def require_conditional_writes(self, scope: Scope) -> None:
        if not self._conditional_writes_work:
            check_conditional_writes(self.store, scope.folder("checks"))
            self._conditional_writes_work = True

    def note_group_failure(self, group: str, revision: str) -> None:
        """Remembers a failure for a day, in this process only. It is for a group whose document may not be written."""
        with self._lock:
            self._group_failures[group, revision] = True

    def group_failed_lately(self, group: str, revision: str) -> bool:
        with self._lock:
            return (group, revision) in self._group_failures

    def blobs(self, scope: Scope, key: str, generation: str) -> Blobs:
        return StoreBlobs(self.store, scope.generation(key, generation))
