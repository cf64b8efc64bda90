"""The rules for a workload's recent keys and a key's usage, as pure functions."""

from msgspec.structs import replace

from warmstart.model.messages import Caller
from warmstart.model.records import Usage, Workload
from warmstart.model.reports import Report, StartSummary
from warmstart.reasons import Outcome, Reason
from warmstart.rules.blame import DAY, HOUR

NOVEL_KEYS_PUBLISHED = 3
_KEYS_KEPT = 16
_STARTS_KEPT = 30
_IDS_KEPT = 1024
_TRACES_KEPT = 5
_PROBE_FAILURE_SECONDS = 7 * DAY


def after_start(workload: Workload, caller: Caller, report: Report, placeless: str) -> Workload:
    """Adds a start's key to its workload's history.

    A Job is left out: it has a revision of its own, and would erase what is known of the workload's.
    """
    if report.outcome in (Outcome.FAILED, Outcome.SKIPPED) or (caller.is_job and workload.last_key):
        return workload
    known = workload.recent_keys if workload.revision == caller.revision else []
    repeated = report.key in known
    is_new = not known or placeless != workload.last_placeless
    return replace(
        workload,
        last_key=report.key,
        last_placeless=placeless,
        revision=caller.revision,
        recent_keys=known if repeated else [*known, report.key][-_KEYS_KEPT:],
        novel=0 if repeated else (workload.novel if known else 0) + is_new,
    )


def has_repeated(usage: Usage) -> bool:
    """Whether the key has had a second start, in any workload and however long ago."""
    return sum(start.outcome not in (Outcome.FAILED, Outcome.SKIPPED) for start in usage.starts) > 1


def probe_has_failed(usage: Usage, now: float) -> bool:
    """Whether a cold start of the key has lately failed on the wide probe."""
    return any(each.reason is Reason.PROBE_FAILURE and now < each.at + _PROBE_FAILURE_SECONDS for each in usage.starts)


def count(usage: Usage, report_id: str, start: StartSummary | None, *, end_engine: bool) -> Usage:
    """Adds a report to a key's usage. `start` is None for a report that is not listed among the key's starts."""
    if report_id in usage.counted:
        return usage
    ended = [*usage.ended, report_id][-_STARTS_KEPT:] if end_engine else usage.ended
    usage = replace(usage, counted=[*usage.counted, report_id][-_IDS_KEPT:], ended=ended)
    if start is None:
        return usage
    return replace(
        usage,
        hits=usage.hits + (start.outcome is Outcome.HIT),
        trials=usage.trials + (start.outcome is Outcome.TRIAL),
        last_used=max(usage.last_used, start.at),
        starts=_without_old_traces([*usage.starts, start][-_STARTS_KEPT:]),
    )


def _without_old_traces(starts: list[StartSummary]) -> list[StartSummary]:
    old = [number for number, start in enumerate(starts) if start.trace][:-_TRACES_KEPT]
    return [replace(start, trace="") if number in old else start for number, start in enumerate(starts)]


def still_used(usage: Usage, now: float) -> Usage:
    """Notes that the key is in use, at most once an hour, since a whole fleet says so."""
    return replace(usage, last_used=now) if now > usage.last_used + HOUR else usage
