"""Garbage collection: it plans, and then carries out each step that still applies. Pods may use the store meanwhile."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from warmstart.admin import deletion, gc_plan, inventory
from warmstart.admin.gc_plan import Action, Removal, Step
from warmstart.errors import UNUSABLE_DOCUMENT
from warmstart.model.records import EvidenceKind, Record
from warmstart.registry import recalls
from warmstart.registry.catalog import Entry
from warmstart.registry.paths import Scope, with_builds
from warmstart.registry.registry import Registry
from warmstart.rules import lifecycle


def collect(registry: Registry, scopes: Sequence[Scope], *, dry_run: bool, untrusted: bool = False) -> list[Removal]:
    """Returns what it did, or would do, and what it leaves because that is not provably ours."""
    if not dry_run:
        registry.require_writes()
    now = registry.clock()
    inventories = [inventory.take(registry, scope) for scope in with_builds(scopes)]
    removals, retention = [], gc_plan.fitted(registry.policy.retention, scopes, registry.store.space())
    for step in gc_plan.plan(inventories, retention, now, untrusted=untrusted):
        with suppress(*UNUSABLE_DOCUMENT):  # A record that has become so since the listing is left alone.
            if dry_run or _carry_out(registry, step, now, now - retention.grace_seconds):
                removals.append(step.removal)
    return removals


def _carry_out(registry: Registry, step: Step, now: float, past_grace: float) -> bool:
    """Returns False if the step no longer applies."""
    match step.removal.action:
        case Action.EXPIRE if step.entry:
            return _expire(registry, step.entry, step.removal.why, now)
        case Action.RECALL:
            recalls.recall(registry, step.scope)
        case Action.ERASE:
            for document in step.documents:  # One that is being written to is left to the next run.
                registry.documents()[document.kind].rewrite(document.item.name, inventory.erased)
        case Action.DELETE if step.entry and step.generation:
            return _delete_generation(registry, step, step.entry, past_grace)
        case Action.DELETE:
            if not all(_may_still_go(registry, step, document) for document in step.documents):
                return False
            for item in [*(document.item for document in step.documents), *step.items]:
                registry.store.delete(item.name)
    return True


def _expire(registry: Registry, entry: Entry, why: str, now: float) -> bool:
    def rule(record: Record) -> tuple[Record, bool]:
        # It may have been hit, published to, quarantined or pinned since it was listed.
        current = replace(entry, record=record, usage=registry.usage.read(entry.scope.usage(entry.key)))
        if record.pinned or record.live() != entry.record.live() or current.last_used > entry.last_used:
            return record, False
        for generation in record.live():
            record = lifecycle.discard(record, generation.id, EvidenceKind.EXPIRED, "gc", why, now)
        return record, True

    return registry.records.decide(entry.scope.record(entry.key), rule)


def _delete_generation(registry: Registry, step: Step, entry: Entry, past_grace: float) -> bool:
    name = entry.scope.record(entry.key)
    found = registry.records.read_with_problems(name)
    is_ours = found.is_verified and not found.problem
    if not is_ours or not gc_plan.is_garbage(found.document, step.generation, step.items, past_grace):
        return False
    for item in step.items:
        registry.store.delete(item.name)
    registry.records.change(
        name,
        lambda record: replace(record, retired={g: at for g, at in record.retired.items() if g != step.generation}),
    )
    return True


def _may_still_go(registry: Registry, step: Step, document: inventory.Document) -> bool:
    """Whether the document is as it was listed. One of our records is also leased, so that it stays so."""
    name = document.item.name
    if document.kind == "records" and not step.is_unverified:
        return deletion.take_lease(registry, name, lambda record: record == document.loaded.document)
    loaded, stored = registry.documents()[document.kind].load(name)
    if stored is None or loaded != document.loaded:
        return False
    return not (step.is_unverified and inventory.says_pinned(stored.data))
