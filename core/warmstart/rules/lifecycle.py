"""An entry's lifecycle, as pure functions from a record to the next."""

from collections.abc import Sequence

from msgspec.structs import replace

from warmstart.model.answers import Reference
from warmstart.model.keys import Factors
from warmstart.model.messages import MAX_REFERENCES, AcquireRequest, Caller, LeaseRequest, Mark, Stage
from warmstart.model.records import Evidence, EvidenceKind, Generation, Record, State, Upload
from warmstart.model.reports import StartSummary
from warmstart.policy import ALL_PODS, Limits, Mode, Policy, Validation
from warmstart.reasons import Publication, Reason
from warmstart.rules import blame
from warmstart.rules.blame import DAY

QUARANTINES_TO_REDUCE = 2
QUARANTINES_TO_UNCACHEABLE = 3
_EVIDENCE_KEPT = 24
_MOST_UNCACHEABLE_DOUBLINGS = 8

_COLD_REASONS = {
    State.EMPTY: Reason.NO_ENTRY,
    State.CANDIDATE: Reason.AWAITING_TRIAL,
    State.VALIDATED: Reason.COLD_RETRY,
    State.QUARANTINED: Reason.QUARANTINED,
    State.UNCACHEABLE: Reason.UNCACHEABLE,
}


def open_trials(generation: Generation, now: float) -> dict[str, float]:
    return {start: until for start, until in generation.trials.items() if until > now}


def is_withheld(generation: Generation, now: float) -> bool:
    """Whether a trial of it has failed, and that pod's cold retry has yet to show whether it was to blame."""
    return not open_trials(generation, now).keys().isdisjoint(generation.failed_trials)


def is_in_use(record: Record, now: float) -> bool:
    """Whether the record's generations may be loaded. A Candidate holds the validated generation's files too."""
    return not record.held and not (record.validated and is_withheld(record.validated, now))


def may_try(caller: Caller, policy: Policy) -> bool:
    """Whether this pod may load the Candidate at its first start."""
    if policy.mode is not Mode.READ_WRITE:
        return False
    return caller.is_job or policy.validation is not Validation.JOB


def wants_job(record: Record, policy: Policy, now: float) -> bool:
    candidate = record.candidate
    if not candidate or not is_in_use(record, now) or policy.mode is not Mode.READ_WRITE:
        return False
    if policy.validation is Validation.AUTO:
        return now >= candidate.published_at + policy.limits.job_after_seconds and not open_trials(candidate, now)
    return policy.validation is Validation.JOB


def grant(
    record: Record, request: AcquireRequest, caller: Caller, policy: Policy, now: float, *, has_slot: bool = False
) -> tuple[Record, Generation | Reason]:
    """Returns the generation that this start gets, or why it gets none. `has_slot` is for a whole server's trial."""
    record = _forget_old_quarantines(record, now)
    if request.cold:
        return record, Reason.COLD_RETRY
    candidate, validated = record.candidate, record.validated
    if record.held:
        return record, Reason.QUARANTINED
    if not is_in_use(record, now):
        return record, Reason.AWAITING_TRIAL
    if candidate and not request.restarted and may_try(caller, policy):
        trials = open_trials(candidate, now)
        most = most_trials(record, candidate, policy.limits, now)
        if request.start not in trials and most == ALL_PODS <= len(trials):
            return record, candidate  # The record need not list a whole fleet.
        if request.start in trials or len(trials) < most or (has_slot and most):
            trials[request.start] = end_of_slot(candidate, policy.limits, now)
            candidate = replace(candidate, trials=trials)
            return replace(record, candidate=candidate), candidate
    if validated and validated.id not in request.avoid:
        return record, validated
    return record, _COLD_REASONS[record.state(now)]


def most_trials(record: Record, candidate: Generation, limits: Limits, now: float) -> int:
    """Returns how many starts may try the Candidate at once.

    Beside a validated cache more trials save nothing. After a failure there are none until its cold retry.
    """
    if is_withheld(candidate, now):
        return 0
    is_careful = record.validated is not None or record.quarantines > 0
    return 1 if is_careful else limits.max_trials


def end_of_slot(generation: Generation, limits: Limits, now: float) -> float:
    """Leaves time for a start that fails and for its cold retry."""
    return now + 2 * generation.build.cold.ready_seconds + limits.lease_seconds


def fail_trial(record: Record, mark: Mark, limits: Limits, now: float) -> Record:
    """Withholds a generation after one of its trials failed, even if another has validated it meanwhile."""
    tried, start = record.find(mark.generation), mark.start
    if not tried or start in tried.failed_trials:
        return record
    trials = {**tried.trials, start: end_of_slot(tried, limits, now)}
    failed = [*tried.failed_trials, start][-ALL_PODS:]
    return _with_generation(record, replace(tried, trials=trials, failed_trials=failed))


def wants_full(record: Record) -> bool:
    """Whether the validated generation is reduced, though the quarantines that caused that no longer count."""
    return bool(record.validated and record.validated.reduced) and record.quarantines < QUARANTINES_TO_REDUCE


def validate(record: Record, generation: str, by: str, now: float, proof: str = "") -> Record:
    """Validates a Candidate after a start worked with it, unless it is withheld. `proof` says how that was checked."""
    candidate, validated = record.candidate, record.validated
    if candidate and candidate.id == generation and not is_withheld(candidate, now):
        record = _retire(record, validated, now)
        record = replace(record, validated=replace(candidate, trials={}, failed_trials=[]), candidate=None)
        return _add_evidence(record, Evidence(now, EvidenceKind.VALIDATED, by, generation, proof))
    return record


def end_trial(record: Record, start: str) -> Record:
    """Frees a trial's slot, which also ends the withholding after a failed one."""
    for tried in record.live():
        if start in tried.trials:
            trials = {other: until for other, until in tried.trials.items() if other != start}
            record = _with_generation(record, replace(tried, trials=trials))
    return record


def strike(record: Record, mark: Mark, by: str, starts: Sequence[StartSummary], now: float) -> Record:
    """Counts a warm start that failed where a cold one then worked, and quarantines the generation if that is due."""
    struck = record.find(mark.generation)
    if not struck or _has_strike(record, mark):
        return record
    if mark.stage is Stage.RESTORED:  # Far more often, such a failure is that of a download.
        why = "a start failed with it before its weights were loaded"
        return (
            discard(record, struck.id, EvidenceKind.DISCARDED, by, why, now) if struck is record.candidate else record
        )
    record = _add_evidence(record, _strike_evidence(mark, by, now))
    is_proven = struck is record.validated and not mark.on_trial
    if is_proven and not blame.earns_quarantine(blame.strikes_that_count(record, struck.id, starts, now)):
        return record
    if struck is record.validated:
        record = replace(record, withdrawn_at=now)
    record = _add_evidence(_remove(record, struck, now), Evidence(now, EvidenceKind.QUARANTINED, by, struck.id))
    if record.validated:
        # Only the Candidate failed. `limits.maxGenerations` bounds how often that can repeat.
        return (
            replace(record, quarantines=QUARANTINES_TO_REDUCE) if wants_full(record) and not struck.reduced else record
        )
    quarantines = 1 if blame.key_is_sound(starts) else record.quarantines + 1
    doublings = min(quarantines - QUARANTINES_TO_UNCACHEABLE, _MOST_UNCACHEABLE_DOUBLINGS)
    return replace(record, quarantines=quarantines, uncacheable_until=now + DAY * 2**doublings if doublings >= 0 else 0)


def strike_as_reader(record: Record, factors: Factors, mark: Mark, by: str, now: float) -> Record:
    """Keeps a strike on another namespace's generation in the reader's own record, since it may write no other."""
    if mark.stage is Stage.RESTORED or _has_strike(record, mark):
        return record
    return _add_evidence(replace(record, factors=record.factors or factors), _strike_evidence(mark, by, now))


def may_read(own: Record, generation: str, now: float) -> bool:
    """Whether another namespace's generation may be offered to the one that has this record."""
    return not blame.strikes_that_count(own, generation, [], now)


def _strike_evidence(mark: Mark, by: str, now: float) -> Evidence:
    detail = f"{mark.reason}: {mark.error}".rstrip(": ")
    return Evidence(now, EvidenceKind.STRIKE, by, mark.generation, detail, start=mark.start)


def _has_strike(record: Record, mark: Mark) -> bool:
    return any(each.start == mark.start for each in record.evidence)


def add_reference(record: Record, reference: Reference) -> Record:
    """Gives a cold start's answers to each generation that has none for its weights. The publisher's always stay."""
    for generation in record.live():
        known = generation.build.references
        if all(each.weights != reference.weights for each in known):
            kept = [*known[:1], *known[1:][2 - MAX_REFERENCES :], reference]
            record = _with_generation(record, replace(generation, build=replace(generation.build, references=kept)))
    return record


def replace_reference(record: Record, reference: Reference, by: str, now: float) -> Record:
    """Takes a cold retry's answers, after it has shown that a cache was not why a start missed the stored ones."""
    for generation in record.live():
        known = generation.build.references
        kept = [reference if each.weights == reference.weights else each for each in known]
        if kept != known:
            record = _with_generation(record, replace(generation, build=replace(generation.build, references=kept)))
            record = _add_evidence(record, Evidence(now, EvidenceKind.ANSWER_DROPPED, by, generation.id))
    return record


def discard(record: Record, generation: str, what: EvidenceKind, by: str, detail: str, now: float) -> Record:
    """Removes a generation without counting a quarantine."""
    found = record.find(generation)
    return _add_evidence(_remove(record, found, now), Evidence(now, what, by, generation, detail)) if found else record


def lease(record: Record, request: LeaseRequest, limits: Limits, now: float) -> tuple[Record, Upload | Publication]:
    if record.held or record.uncacheable_until > now or request.generation in record.retired:
        return record, Publication.BLOCKED
    if record.find(request.generation):
        return record, Publication.EXISTS  # A generation is never written again.
    if record.candidate or (record.validated and record.validated.id != request.parent):
        return record, Publication.EXISTS
    if request.parent and not record.validated:
        return record, Publication.BLOCKED  # These files descend from a generation that has since been removed.
    if record.validated and record.generations >= limits.max_generations:
        return record, Publication.GENERATION_LIMIT
    if record.upload and record.upload.expires_at > now:
        return record, record.upload if record.upload.generation == request.generation else Publication.LEASE_HELD
    reduced = record.quarantines >= QUARANTINES_TO_REDUCE
    upload = Upload(request.generation, now + limits.lease_seconds, reduced, grows=record.validated is not None)
    return replace(record, factors=request.factors, upload=upload), upload


def holds_lease(record: Record, generation: str, now: float) -> bool:
    return record.upload is not None and record.upload.generation == generation and record.upload.expires_at > now


def commit(record: Record, generation: Generation, now: float) -> tuple[Record, bool]:
    if record.find(generation.id):
        return record, True
    if not record.upload or not holds_lease(record, generation.id, now):
        return record, False
    count = record.generations + 1 if record.upload.grows else 1
    candidate = replace(generation, reduced=record.upload.reduced)
    if record.upload.grows and record.validated:
        parent = record.validated.build
        build = replace(generation.build, references=parent.references, lenders=parent.lenders)
        candidate = replace(candidate, build=build)
    record = replace(record, candidate=candidate, upload=None, generations=count)
    detail = "without torch.compile's cache" if candidate.reduced else ""
    return _add_evidence(
        record, Evidence(now, EvidenceKind.PUBLISHED, generation.publisher, generation.id, detail)
    ), True


def hold(record: Record, by: str, detail: str, now: float) -> Record:
    return _add_evidence(
        replace(record, held=True, upload=None, withdrawn_at=now),
        Evidence(now, EvidenceKind.QUARANTINED, by, detail=detail),
    )


def withdraw(record: Record, by: str, now: float) -> Record:
    """Removes every generation at a person's request."""
    for generation in record.live():
        record = discard(record, generation.id, EvidenceKind.DISCARDED, by, "", now)
    return replace(record, withdrawn_at=now)


def release(record: Record, by: str, now: float) -> Record:
    """Lifts a person's quarantine, and forgets the automatic ones."""
    return _start_afresh(replace(record, held=False), Evidence(now, EvidenceKind.RELEASED, by))


def _forget_old_quarantines(record: Record, now: float) -> Record:
    if record.held or not blame.quarantines_have_aged(record, now):
        return record
    return _start_afresh(record, Evidence(now, EvidenceKind.RELEASED, "warmstart", detail="its quarantines are old"))


def _start_afresh(record: Record, evidence: Evidence) -> Record:
    """Forgets the key's quarantines.

    The count of generations begins again too, so that a full one can always follow a reduced one.
    """
    record = replace(record, quarantines=0, uncacheable_until=0.0, generations=min(record.generations, 1))
    return _add_evidence(record, evidence)


def _remove(record: Record, generation: Generation, now: float) -> Record:
    """Removing the validated generation also removes any Candidate or upload, since those contain its files."""
    if generation is record.validated:
        record = replace(_retire(record, record.validated, now), validated=None, upload=None)
    return replace(_retire(record, record.candidate, now), candidate=None)


def _retire(record: Record, generation: Generation | None, now: float) -> Record:
    return replace(record, retired={**record.retired, generation.id: now}) if generation else record


def _with_generation(record: Record, changed: Generation) -> Record:
    is_validated = record.validated is not None and record.validated.id == changed.id
    return replace(record, validated=changed) if is_validated else replace(record, candidate=changed)


def _add_evidence(record: Record, evidence: Evidence) -> Record:
    return replace(record, evidence=[*record.evidence, replace(evidence, worded=True)][-_EVIDENCE_KEPT:])
