"""The rules for a workload's recent keys and a key's usage, as pure functions."""

from msgspec.structs import replace

from warmstart.model.messages import Caller, Report, Suspect
from warmstart.model.records import PastStart, Usage, Workload
from warmstart.reasons import Outcome, Reason

NOVEL_KEYS_PUBLISHED = 3
WARM_FAILURES = frozenset({Reason.WARM_CRASH, Reason.WARM_HANG, Reason.WRONG_ANSWER})
_KEYS_KEPT = 16
_STARTS_KEPT = 30
_IDS_KEPT = 1024


def suspect_of(report: Report) -> Suspect | None:
    if report.reason not in WARM_FAILURES or not report.generation or not report.key:
        return None
    return Suspect(report.start, report.key, report.generation, report.reason, report.error, report.contradicted)


def after_start(workload: Workload, caller: Caller, report: Report, placeless: str) -> Workload:
    """A Job is left out: it has a revision of its own, and would erase what is known of the workload's."""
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


def count(usage: Usage, start_id: str, start: PastStart) -> Usage:
    if start_id in usage.counted:
        return usage
    return replace(
        usage,
        hits=usage.hits + (start.outcome is Outcome.HIT),
        last_used=max(usage.last_used, start.at),
        starts=[*usage.starts, start][-_STARTS_KEPT:],
        counted=[*usage.counted, start_id][-_IDS_KEPT:],
    )
