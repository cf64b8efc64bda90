"""A store's documents and data, opened with its signing keys."""

import time
from collections.abc import Callable

from warmstart.archive.manifest import Blobs
from warmstart.errors import RefusedError
from warmstart.model.records import Group, Record, Usage, Workload
from warmstart.policy import Mode, Policy
from warmstart.registry.catalog import Catalog
from warmstart.registry.paths import Scope
from warmstart.registry.signed_documents import Documents
from warmstart.registry.signing import Keyring
from warmstart.stores.base import Store, StoreBlobs, check_swaps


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
        # When each revision of a group last failed, for a registry that may not write that down.
        self.group_failures: dict[tuple[str, str], float] = {}
        self._swaps_work = False

    @property
    def writes(self) -> bool:
        return self.policy.mode is Mode.READ_WRITE

    def require_writes(self) -> None:
        if not self.writes:
            raise RefusedError(f"the mode is {self.policy.mode}, which writes nothing; set it to ReadWrite first")

    def require_swaps(self, scope: Scope) -> None:
        if not self._swaps_work:
            check_swaps(self.store, scope.folder("checks"))
            self._swaps_work = True

    def blobs(self, scope: Scope, key: str, generation: str) -> Blobs:
        return StoreBlobs(self.store, scope.generation(key, generation))
