"""Deletes a record under a lease of its own, so that no publish, pin or quarantine is lost meanwhile.

A conditional delete would not do: MinIO ignores the condition.
"""

from collections.abc import Callable

from warmstart.admin.inventory import says_pinned
from warmstart.errors import WarmstartError
from warmstart.model.records import Record, Upload
from warmstart.registry import recalls
from warmstart.registry.paths import DATA_PATTERN, Scope, slot_names
from warmstart.registry.registry import Registry
from warmstart.rules import lifecycle

# No agent can use this lease, since it is no valid generation id. It lasts far longer than a delete request can.
_LEASE_HOLDER = "gc"
_LEASE_SECONDS = 300


def is_being_deleted(record: Record, now: float) -> bool:
    return lifecycle.holds_lease(record, _LEASE_HOLDER, now)


def take_lease(registry: Registry, name: str, may_go: Callable[[Record], bool]) -> bool:
    """Empties a record for its deletion, if `may_go` holds at the moment of the write. Returns whether it did."""
    now = registry.clock()
    lease = Upload(_LEASE_HOLDER, now + _LEASE_SECONDS, reduced=False, grows=False)

    def rule(record: Record) -> tuple[Record, bool]:
        if is_being_deleted(record, now) or may_go(record):
            return Record(upload=lease, withdrawn_at=now if record.live() else record.withdrawn_at), True
        return record, False

    return registry.records.decide(name, rule)


def delete_entry(registry: Registry, scope: Scope, key: str, *, force: bool) -> None:
    """Removes an entry and its files at once, whoever signed it. A pod that is downloading it starts cold."""
    store, name = registry.store, scope.record(key)
    loaded, stored = registry.records.load(name)
    if loaded.problem:
        if stored and says_pinned(stored.data) and not force:
            raise WarmstartError(f"{loaded.problem}, and it says that it is pinned; add --force to delete it anyway")
        recalls.recall(registry, scope, deleted=key)
        _delete_data(registry, scope, key)
    else:
        seen = loaded.document

        def may_go(record: Record) -> bool:
            return force or not (record.pinned or (record.held and not seen.held))

        if not take_lease(registry, name, may_go):
            raise WarmstartError(
                "this entry is pinned, or was quarantined just now; run `warmstart unpin KEY` first, or add --force"
            )
        recalls.recall(registry, scope, deleted=key)
        _delete_data(registry, scope, key)
        # That may have outlasted the lease.
        if not take_lease(registry, name, lambda record: not (record.evidence or record.pinned)):
            raise WarmstartError("this entry was changed while its files were deleted; run the command again")
    for usage in slot_names(scope.usage(key)):
        found, stored = registry.usage.load(usage)
        if (stored or found.problem) and (loaded.problem or not found.problem):
            store.delete(usage)
    store.delete(name)


def _delete_data(registry: Registry, scope: Scope, key: str) -> None:
    for item in list(registry.store.items(scope.data(key))):
        if DATA_PATTERN.fullmatch(item.name.removeprefix(scope.folder("data"))):
            registry.store.delete(item.name)
