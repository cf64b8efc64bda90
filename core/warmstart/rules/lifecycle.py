"""An entry's lifecycle, as pure functions from a record to the next."""

from collections.abc import Sequence

from msgspec.structs import replace

from warmstart.model.keys import spans_pods
from warmstart.model.messages import AcquireRequest, Caller, LeaseRequest, Suspect
from warmstart.model.records import Evidence, EvidenceKind, Generation, PastStart, Record, State, Upload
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


def may_try(record: Record, caller: Caller, policy: Policy) -> bool:
    """Whether this pod may load the Candidate at its first start."""
    if policy.mode is not Mode.READ_WRITE:
        return False
    return caller.is_job or policy.validation is not Validation.JOB or spans_pods(record.factors)


def wants_job(record: Record, policy: Policy, now: float) -> bool:
    candidate = record.candidate
    if not candidate or record.held or spans_pods(record.factors) or policy.mode is not Mode.READ_WRITE:
        return False
    if policy.validation is Validation.AUTO:
        return now >= candidate.published_at + policy.limits.job_after_seconds and not open_trials(candidate, now)
    return policy.validation is Validation.JOB


def grant(
    record: Record, request: AcquireRequest, caller: Caller, policy: Policy, now: float
) -> tuple[Record, Generation | Reason]:
    """The generation that this start gets, or the reason that it gets none."""
    record = _forget_old_quarantines(record, now)
    if request.cold:
        return record, Reason.COLD_RETRY
    candidate, validated = record.candidate, record.validated
    if record.held:
        return record, Reason.QUARANTINED
    if candidate and not request.restarted and may_try(record, caller, policy):
        trials = open_trials(candidate, now)
        most = _most_trials(record, candidate, policy.limits, now)
        if request.start not in trials and most == ALL_PODS <= len(trials):
            return record, candidate  # The record need not list a whole fleet.
        if request.start in trials or len(trials) < most:
            # Time for a start that fails and for its cold retry.
            trials[request.start] = now + 2 * candidate.build.cold.ready_seconds + policy.limits.lease_seconds
            candidate = replace(candidate, trials=trials)
            return replace(record, candidate=candidate), candidate
    if validated and validated.id not in request.avoid:
        return record, validated
    return record, _COLD_REASONS[record.state(now)]


def _most_trials(record: Record, candidate: Generation, limits: Limits, now: float) -> int:
    """Beside a validated cache more trials save nothing. After a failure there are none until its cold retry."""
    if not open_trials(candidate, now).keys().isdisjoint(candidate.failed_trials):
        return 0
    is_careful = record.validated is not None or record.quarantines > 0
    return 1 if is_careful else limits.max_trials


def fail_trial(record: Record, generation: str, start: str, until: float) -> Record:
    """The trial keeps its slot until the cold retry reports, and no other pod gets the Candidate meanwhile."""
    candidate = record.candidate
    if not candidate or candidate.id != generation or start in candidate.failed_trials:
        return record
    trials, failed = {start: until, **candidate.trials}, [*candidate.failed_trials, start][-ALL_PODS:]
    return replace(record, candidate=replace(candidate, trials=trials, failed_trials=failed))


def wants_full(record: Record) -> bool:
    """Whether the validated generation is reduced, though the quarantines that caused that no longer count."""
    return bool(record.validated and record.validated.reduced) and record.quarantines < QUARANTINES_TO_REDUCE


def record_success(record: Record, generation: str, was_trial: bool, by: str, now: float, proof: str = "") -> Record:
    """Validates a Candidate after a start worked with it. `proof` says how that was checked."""
    candidate, validated = record.candidate, record.validated
    if candidate and candidate.id == generation and was_trial:
        record = _retire(record, validated, now)
        record = replace(record, validated=replace(candidate, trials={}, failed_trials=[]), candidate=None)
        return _add_evidence(record, Evidence(now, EvidenceKind.VALIDATED, by, generation, proof))
    return record


def drop_old_strikes(record: Record, starts: Sequence[PastStart], now: float) -> Record:
    validated = record.validated
    if not validated or not validated.strikes:
        return record
    kept = len(blame.strikes_that_count(record, validated.id, starts, now))
    return replace(record, validated=replace(validated, strikes=validated.strikes[-kept:] if kept else []))


def end_trial(record: Record, start: str) -> Record:
    """Lets another pod try the Candidate, after a trial that neither passed nor counted against it."""
    candidate = record.candidate
    if not candidate or start not in candidate.trials:
        return record
    trials = {other: until for other, until in candidate.trials.items() if other != start}
    return replace(record, candidate=replace(candidate, trials=trials))


def strike(record: Record, suspect: Suspect, by: str, starts: Sequence[PastStart], now: float) -> Record:
    """Counts a warm start that failed where a cold one then worked, and quarantines the generation if that is due."""
    struck = record.find(suspect.generation)
    if not struck or suspect.start in struck.strikes:
        return record
    record = _add_evidence(
        record, Evidence(now, EvidenceKind.STRIKE, by, struck.id, f"{suspect.reason}: {suspect.error}".rstrip(": "))
    )
    is_proven = struck is record.validated and not (suspect.on_trial and suspect.late)
    if is_proven and not blame.earns_quarantine(blame.strikes_that_count(record, struck.id, starts, now)):
        record = replace(record, validated=replace(struck, strikes=[*struck.strikes, suspect.start]))
        return drop_old_strikes(record, starts, now)
    record = _add_evidence(_remove(record, struck, now), Evidence(now, EvidenceKind.QUARANTINED, by, struck.id))
    if record.validated:
        # Only the Candidate failed. `limits.maxGenerations` bounds how often that can repeat.
        return (
            replace(record, quarantines=QUARANTINES_TO_REDUCE) if wants_full(record) and not struck.reduced else record
        )
    quarantines = 1 if blame.key_is_sound(starts) else record.quarantines + 1
    doublings = min(quarantines - QUARANTINES_TO_UNCACHEABLE, _MOST_UNCACHEABLE_DOUBLINGS)
    return replace(record, quarantines=quarantines, uncacheable_until=now + DAY * 2**doublings if doublings >= 0 else 0)


def drop_answer(record: Record, generation: str, by: str, now: float) -> Record:
    """A cold start answers as the warm one did, and not as the publisher, so later starts are not compared."""
    found = record.find(generation)
    if not found or not found.build.answer:
        return record
    changed = replace(found, build=replace(found.build, answer=[]))
    record = replace(record, validated=changed) if found is record.validated else replace(record, candidate=changed)
    return _add_evidence(record, Evidence(now, EvidenceKind.ANSWER_DROPPED, by, generation))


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
    record = replace(record, candidate=candidate, upload=None, generations=count)
    detail = "without torch.compile's cache" if candidate.reduced else ""
    return _add_evidence(
        record, Evidence(now, EvidenceKind.PUBLISHED, generation.publisher, generation.id, detail)
    ), True


def hold(record: Record, by: str, detail: str, now: float) -> Record:
    return _add_evidence(
        replace(record, held=True, upload=None), Evidence(now, EvidenceKind.QUARANTINED, by, detail=detail)
    )


def release(record: Record, by: str, now: float) -> Record:
    """Lifts a person's quarantine, and forgets the automatic ones."""
    return _start_afresh(replace(record, held=False), Evidence(now, EvidenceKind.RELEASED, by))


def _forget_old_quarantines(record: Record, now: float) -> Record:
    if record.held or not blame.quarantines_have_aged(record, now):
        return record
    return _start_afresh(record, Evidence(now, EvidenceKind.RELEASED, "warmstart", detail="its quarantines are old"))


def _start_afresh(record: Record, evidence: Evidence) -> Record:
    """The count of generations begins again too, so that a full one can always follow a reduced one."""
    record = replace(record, quarantines=0, uncacheable_until=0.0, generations=min(record.generations, 1))
    return _add_evidence(record, evidence)


def _remove(record: Record, generation: Generation, now: float) -> Record:
    """Removing the validated generation also removes any Candidate or upload, since those contain its files."""
    if generation is record.validated:
        record = replace(_retire(record, record.validated, now), validated=None, upload=None)
    return replace(_retire(record, record.candidate, now), candidate=None)


def _retire(record: Record, generation: Generation | None, now: float) -> Record:
    return replace(record, retired={**record.retired, generation.id: now}) if generation else record


def _add_evidence(record: Record, evidence: Evidence) -> Record:
    return replace(record, evidence=[*record.evidence, evidence][-_EVIDENCE_KEPT:])
