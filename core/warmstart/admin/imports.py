"""Puts an export's entries into a store."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from warmstart.admin import deletion
from warmstart.admin.exports import Blob, Exported, Reader
from warmstart.errors import UNUSABLE_DOCUMENT, WarmstartError
from warmstart.model.records import Evidence, EvidenceKind, Record, Usage
from warmstart.registry import input_lists, recalls
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.rules import borrowing, lifecycle

_BY = "warmstart import"
_RECALLED = "lost its cache, which holds kernels of a lender that is out of use"
_CHANGED = "left out, since it was changed meanwhile; import it again"


class Imported(Struct, frozen=True):
    """What became of one entry."""

    key: str
    namespace: str
    # Its state if it was written, or else why it was not.
    result: str


def restore(
    registry: Registry, frames: Iterator[bytes], own_keys: Collection[str], place: Callable[[str], Scope]
) -> list[Imported]:
    """Writes each entry whole or not at all, and replaces none. `place` gives the scope for an entry's namespace."""
    registry.require_writes()
    reader = Reader(frames, registry.keyring)
    scopes = {name: place(name) for name in reader.header.namespaces}
    for scope in list(scopes.values())[:1]:
        registry.require_conditional_writes(scope)
    if why := registry.why_full():
        raise WarmstartError(why)
    results = []
    for entry, blobs in reader.entries():
        scope = Scope(scopes[entry.namespace].name, entry.of_builds)
        result = _write(registry, scope, entry, blobs, is_own=reader.signer in own_keys)
        results.append(Imported(entry.key, scope.name, result))
    # A lender's quarantine may have come after its borrower.
    lost = [(key, scope.name) for scope in set(scopes.values()) for key in recalls.recall(registry, scope)]
    kept = [each for each in results if (each.key, each.namespace) not in lost]
    return [*kept, *(Imported(key, namespace, _RECALLED) for key, namespace in lost)]


def _write(registry: Registry, scope: Scope, entry: Exported, blobs: Iterator[Blob], *, is_own: bool) -> str:
    now, name = registry.clock(), scope.record(entry.key)
    record = _as_it_was(entry.record) if is_own else _as_candidate(entry, now)
    if record is None:
        return "left out, since it is not in use where it comes from"
    record, found = _beside_its_lenders(registry, scope, record, now), registry.records.read_with_problems(name)
    if found.problem:
        return "kept the store's own, which cannot be read"

    def rule(known: Record) -> tuple[Record, str]:
        if not _is_in_the_way(known, record, now):
            return replace(record, pinned=record.pinned or known.pinned), record.state(now).value
        kept = known if deletion.is_being_deleted(known, now) else _with_choices(known, record, now)
        return kept, f"kept the store's own, which is {kept.state(now).value}"

    if _is_in_the_way(found.document, record, now):
        return registry.records.decide(
            name, lambda known: rule(known) if _is_in_the_way(known, record, now) else (known, _CHANGED)
        )
    if why := registry.why_over_limit(scope):
        return f"left out, since {why}"
    for blob in (each for each in blobs if record.find(each.generation)):
        registry.blobs(scope, entry.key, blob.generation).put(blob.digest, blob.data)
    input_lists.add(registry, scope, record.factors, entry.inputs)
    # As if it had just been used. Retention would otherwise expire an old backup at once.
    usage = replace(entry.usage if is_own else Usage(), last_used=now)
    with suppress(*UNUSABLE_DOCUMENT):
        registry.usage.change(
            scope.usage(entry.key), lambda known: replace(known, last_used=now) if known.hits else usage
        )
    return registry.records.decide(name, rule)


def _as_it_was(record: Record) -> Record:
    return replace(record, upload=None, candidate=record.candidate and replace(record.candidate, trials={}))


def _as_candidate(entry: Exported, now: float) -> Record | None:
    """Another cluster's proof does not count here. Bytecode has no trial."""
    record = entry.record
    if not (record.live() and lifecycle.is_in_use(record, now)) or lifecycle.is_withheld(record.live()[0], now):
        return None
    generation = replace(record.live()[0], trials={}, failed_trials=[])
    evidence = Evidence(now, EvidenceKind.PUBLISHED, _BY, generation.id, worded=True)
    fresh = Record(record.factors, candidate=generation, generations=1, evidence=[evidence])
    fresh = replace(fresh, image=record.image, workload=record.workload)
    return lifecycle.validate(fresh, generation.id, _BY, now) if entry.of_builds else fresh


def _beside_its_lenders(registry: Registry, scope: Scope, record: Record, now: float) -> Record:
    """Discards what holds the kernels of a lender that was withdrawn here."""
    named = {key for each in record.live() for key in each.build.lenders}
    return borrowing.recall(record, {key: registry.records.read(scope.record(key)) for key in named}, now)


def _is_in_the_way(known: Record, new: Record, now: float) -> bool:
    """Whether the store's own record stays. An import never undoes a quarantine."""
    ids = {each.id for each in new.live()}
    was_removed = any(each.published_at <= known.withdrawn_at > 0 for each in new.live()) or any(
        each.generation in ids and each.what in (EvidenceKind.QUARANTINED, EvidenceKind.DISCARDED)
        for each in known.evidence
    )
    is_blamed = known.held or known.quarantines or known.uncacheable_until > now
    is_busy = known.live() or deletion.is_being_deleted(known, now) or (known.evidence and not ids)
    return bool(was_removed or is_blamed or is_busy)


def _with_choices(known: Record, backup: Record, now: float) -> Record:
    """Gives the store's own record a backup's pin, and its quarantine unless that was released here since."""
    was_released = any(each.what is EvidenceKind.RELEASED and each.at >= backup.withdrawn_at for each in known.evidence)
    if backup.held and not (known.held or was_released):
        known = lifecycle.hold(known, _BY, "", now)
    return replace(known, pinned=known.pinned or backup.pinned)
