"""The blocking work on one CompileCache's store: checking it, reading and mirroring its entries, collecting garbage."""

import logging
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warmstart.admin import actions, retention
from warmstart.admin.gc_plan import Action
from warmstart.errors import WarmstartError
from warmstart.policy import Mode
from warmstart.registry.catalog import Entry
from warmstart.registry.paths import KEY_PATTERN, SHARED_SCOPE, Scope, with_builds
from warmstart.registry.registry import Room
from warmstart.stores.base import LINK_SECONDS
from warmstart_operator.api.crds import CacheSpec
from warmstart_operator.caches import Cache
from warmstart_operator.controller.conditions import ConditionUpdate
from warmstart_operator.controller.mirror import Mirror
from warmstart_operator.workqueue import backoff

log = logging.getLogger("warmstart")

# Listing finds what other clusters and the command line wrote. S3 charges for it, so a pod's report triggers none.
_LIST_SECONDS = 60
_LONGEST_GC_SECONDS = 3600


class EntryRef(NamedTuple):
    """A key, and the namespace of a pod that used it."""

    namespace: str
    key: str


class StoreSync:
    """What is known of one opened store. Only one thread at a time may call it."""

    def __init__(self, cache: Cache, mirror: Mirror) -> None:
        self.cache = cache
        # None until the store has been listed. It is replaced and never changed, so any thread may read it.
        self.entries: dict[tuple[Scope, str], Entry] | None = None
        self.ready = ConditionUpdate("Unknown", "Checking", "The store has not been checked yet.")
        self.room = Room(0, 0.0)
        self._mirror = mirror
        self._failures = 0
        self._list_at = self._collect_at = 0.0

    @property
    def works(self) -> bool:
        return self.ready.status == "True"

    @property
    def seconds_until_due(self) -> float:
        collects = self.works and self.cache.registry.writes
        return max(min(self._list_at, self._collect_at if collects else self._list_at) - time.monotonic(), 0)

    def list_soon(self) -> None:
        self._list_at = 0

    def sync(self, reported: Iterable[EntryRef], others: Sequence[CacheSpec | None]) -> None:
        """Lists the whole store if that is due, and otherwise reads only the entries that pods reported on."""
        if self.cache.spec.mode is Mode.OFF:
            self.ready = ConditionUpdate("False", "ModeOff", "The mode is Off, so the bucket is not used.")
            self._list_at = time.monotonic() + _LIST_SECONDS
            return
        lists = time.monotonic() >= self._list_at
        if not lists and not self.works:
            return
        try:
            found = self._list(others) if lists else self._read(reported)
            self.room = self.cache.registry.room(sum(entry.stored for entry in found)) if lists else self.room
        except WarmstartError as error:
            self._failures += 1
            self._list_at = time.monotonic() + backoff(self._failures)
            self.ready = ConditionUpdate("False", "StoreUnusable", str(error)[:1000])
            return
        listed = {(entry.scope, entry.key): entry for entry in found if entry.is_listed}
        self.entries = listed if lists else (self.entries or {}) | listed
        self.ready = ConditionUpdate("True", "StoreWorks", f"{self.cache.registry.store} can be used.")
        self._failures, views = 0, (entry.view(time.time()) for entry in listed.values())
        if lists:
            self._mirror.replace_all(self.cache, views)
            self._list_at = time.monotonic() + _LIST_SECONDS
        else:
            for view in views:
                self._mirror.put(self.cache, view)

    def collect_if_due(self, others: Sequence[CacheSpec | None]) -> None:
        if not (self.works and self.cache.registry.writes and time.monotonic() >= self._collect_at):
            return
        longest = LINK_SECONDS if self.cache.spec.store.builtin else _LONGEST_GC_SECONDS  # A volume can fill up.
        self._collect_at = time.monotonic() + min(self.cache.spec.retention.grace_seconds, longest)
        for removal in retention.collect(self.cache.registry, self.cache.scopes(others), dry_run=False):
            if removal.action is not Action.KEEP:
                log.info("gc: %s %s/%s: %s", removal.action, removal.namespace, removal.key, removal.why)
                self.list_soon()

    def _list(self, others: Sequence[CacheSpec | None]) -> list[Entry]:
        findings = [] if self.works else actions.examine(self.cache.registry, Scope(SHARED_SCOPE), links=True)
        if fault := next((finding for finding in findings if not finding.ok), None):
            raise WarmstartError(f"{fault.check}: {fault.detail.rstrip('.')}. {fault.remedy}")
        return self.cache.registry.catalog.entries(with_builds(self.cache.scopes(others)))

    def _read(self, reported: Iterable[EntryRef]) -> list[Entry]:
        """Reads the entries that pods name. Whoever may edit a pod can put any key there, so each is checked."""
        cache = self.cache
        valid = [ref for ref in reported if KEY_PATTERN.fullmatch(ref.key) and cache.allows(ref.namespace)]
        return [cache.registry.entry(*each) for each in {(cache.scope(ref.namespace), ref.key) for ref in valid}]
