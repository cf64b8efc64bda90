"""Whether a failure is a cache's fault, as pure functions from evidence to a decision.

The agent, the registry and the gateway decide this nowhere else. No error's text plays a part. In order:

1. `classify` and `classify_late` say how a start ended, and `limit_of_warm_up` when one has hung.
2. `next_suspect` says whether that calls for a cold retry.
3. `convicts` judges the cold retry. A conviction is a strike.
4. `strikes_that_count` and `earns_quarantine` weigh the strikes, and `quarantines_have_aged` forgets old trouble.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from warmstart.model import answers
from warmstart.model.answers import Reference
from warmstart.model.messages import PublisherInfo, Report, Suspect
from warmstart.model.records import EvidenceKind, PastStart, Record, Stop
from warmstart.policy import Limits
from warmstart.reasons import Outcome, Reason

HOUR = 3600.0
DAY = 24 * HOUR
WARM_FAILURES = frozenset({Reason.WARM_CRASH, Reason.WARM_HANG, Reason.WRONG_ANSWER, Reason.UNCHECKED})
# How long a start is watched after its verdict.
WATCH_SECONDS = 300.0
# A pod cannot see whether a peer in another pod still loads weights. This is how long torch.distributed waits for one.
PEER_SECONDS = 1800.0
# A validated cache is quarantined at this many strikes within this many starts of its key.
_RATES = ((2, 10), (3, 30))
_STRIKE_SECONDS = 7 * DAY
_QUARANTINE_SECONDS = 30 * DAY
_HITS_OF_A_SOUND_KEY = 24
_HANG_FACTOR = 3
# A cold retry that takes this share of the time that the warm start was given is as slow as that one.
_AS_SLOW = 0.75
_SLACK_SECONDS = 1.0


class Ending(Struct, frozen=True):
    """What is known of how an engine ended, or failed."""

    # Whether a cache was in place, and whether the engine had come far enough to load any of it.
    restored: bool = False
    reached_cache: bool = False
    # Whether someone asked the engine to stop, or it left of its own accord, as by exec.
    stopped: bool = False
    hung: bool = False
    out_of_memory: bool = False
    in_compiler: bool = False
    # Whether it had answered the probe's first question, and was being asked more.
    in_wide_probe: bool = False


def classify(ending: Ending) -> tuple[Outcome, Reason]:
    if ending.hung:
        return Outcome.FAILED, Reason.WARM_HANG
    if ending.stopped:
        return Outcome.SKIPPED, Reason.INTERRUPTED
    if ending.in_wide_probe and not ending.restored:
        return Outcome.FAILED, Reason.PROBE_FAILURE
    if ending.out_of_memory:
        return Outcome.FAILED, Reason.OUT_OF_MEMORY
    if ending.restored:
        return Outcome.FAILED, Reason.WARM_CRASH if ending.reached_cache else Reason.EARLY_FAILURE
    return Outcome.FAILED, Reason.COMPILE_FAILURE if ending.in_compiler else Reason.COLD_FAILURE


def classify_late(ending: Ending, *, crashed: bool, unexplained: bool) -> tuple[Outcome, Reason] | None:
    """For an engine that has ended after its verdict. None if it simply finished, or had another cause."""
    if (crashed or ending.hung) and not ending.out_of_memory:
        return Outcome.FAILED, Reason.WARM_HANG if ending.hung else Reason.WARM_CRASH
    if unexplained and not (ending.stopped or ending.out_of_memory):
        return Outcome.SKIPPED, Reason.INTERRUPTED
    return None


def limit_of_warm_up(publisher: PublisherInfo, limits: Limits, *, is_unsure: bool) -> float:
    """How long a warm-up or a first request on a restored cache may run without progress.

    `is_unsure` is for a start that the publisher's says little about: it has peers in other pods, or only borrowed.
    """
    return (
        _HANG_FACTOR * max(publisher.cold.compile_seconds, publisher.cold.probe_seconds)
        + limits.hang_seconds
        + PEER_SECONDS * is_unsure
    )


def was_overdue(publisher: PublisherInfo, seconds: float) -> bool:
    """Whether a warm-up that was stopped had by then lasted longer than a cold one. If not, the stop shows nothing."""
    return seconds > publisher.cold.compile_seconds + _SLACK_SECONDS


def excuse(report: Report) -> Report:
    """The report of a pod that is being evicted or deleted, which explains any end of its engine."""
    if report.outcome is Outcome.FAILED:
        report = replace(report, outcome=Outcome.SKIPPED, reason=Reason.INTERRUPTED, detail="", error="")
    return replace(report, failure=None, stop=None, bad_answer=False)


def suspect_of(report: Report) -> Suspect | None:
    """The failure that the report puts down to its cache, unless a cold retry shows otherwise."""
    return report.failure if report.reason in WARM_FAILURES else None


def next_suspect(report: Report, last: Stop | None, now: float) -> tuple[Suspect | None, Stop | None]:
    """The failure that the next start must test by starting cold, and the stop to remember.

    A stop counts only the second time, since a start-up probe's kill looks like any other. Once a cold start has
    ended in the same way, stops and late crashes are that workload's habit, and cost it no more cold starts.
    """
    tested = report.suspect
    if tested and tested.seconds and not report.convicts and report.outcome is not Outcome.SKIPPED:
        return None, Stop(tested.generation, now + _STRIKE_SECONDS, excused=True)
    found = suspect_of(report) or report.stop
    if found is None:
        return None, last
    earlier = last if last and last.generation == found.generation and now < last.until else None
    if earlier and earlier.excused and (found.late or report.stop):
        return None, last
    if report.stop and not earlier:
        return None, Stop(found.generation, now + HOUR)
    return found, None


def must_start_cold(was_cold: bool, report: Report, suspect: Suspect | None, *, may_have_loaded: bool) -> bool:
    """After a start fails with a cache, even one that is not under suspicion, starts are cold until one works."""
    if suspect or report.follow_up or report.outcome is Outcome.SKIPPED:
        return suspect is not None or was_cold
    return report.outcome is Outcome.FAILED and (was_cold or may_have_loaded)


def to_avoid(report: Report, suspect: Suspect | None) -> list[str]:
    """The generations that this pod must not get again. A stop or a late crash has to be convicted first."""
    found = [suspect] if suspect and not (suspect.late or report.stop) else []
    return [each.generation for each in (*found, report.suspect if report.convicts else None) if each]


def convicts(suspect: Suspect, warm_up_seconds: float, cold: Reference | None) -> bool:
    """Whether a cold retry that worked shows that the cache caused the failure. `cold` holds the retry's answers."""
    if suspect.seconds and not suspect.late and warm_up_seconds >= _AS_SLOW * suspect.seconds:
        return False
    if suspect.answered and cold:
        return answers.differ(cold, suspect.answered) and not (
            suspect.expected and answers.differ(cold, suspect.expected)
        )
    return suspect.reason is not Reason.UNCHECKED


def next_reference(suspect: Suspect | None, cold: Reference) -> Reference:
    """What a cold start leaves for later trials. If three with the same weights differ, the engine does not repeat."""
    if not (suspect and suspect.expected and answers.differ(cold, suspect.expected)):
        return cold
    agrees_with_warm = suspect.answered is not None and not answers.differ(cold, suspect.answered)
    if suspect.expected.is_second and not agrees_with_warm:
        return Reference(cold.weights, {})
    return replace(cold, is_second=not agrees_with_warm)


def outlasts(suspect: Suspect, served_seconds: float, *, ended: bool) -> bool:
    """Whether a cold retry has served for long enough to convict a cache that failed after its verdict."""
    return served_seconds > (suspect.seconds + _SLACK_SECONDS if ended else 2 * suspect.seconds + 5 * _SLACK_SECONDS)


def suspect_among_peers(failure: Suspect | None, *, is_own: bool, on_trial: bool, any_on_trial: bool) -> bool:
    """Whether one cache of a server that spans pods is under suspicion after the server failed.

    A hang or a wrong answer may come from any rank, so the untried caches go first. A crash also shows its own pod.
    """
    crashed_here = is_own and failure is not None and failure.reason is Reason.WARM_CRASH
    return on_trial or not any_on_trial or crashed_here


def strikes_that_count(record: Record, generation: str, starts: Sequence[PastStart], now: float) -> list[int]:
    """For each strike that is recent enough, how many starts the key has had since. A success erases none."""
    times: list[float] = []
    for each in record.evidence:
        if each.what is EvidenceKind.RELEASED:
            times = []
        elif each.what is EvidenceKind.STRIKE and each.generation == generation and now < each.at + _STRIKE_SECONDS:
            times.append(each.at)
    since = (sum(start.at > at for start in starts) for at in times)
    return [count for count in since if count < _RATES[-1][1]]


def earns_quarantine(strikes: Sequence[int]) -> bool:
    """For a validated cache, given `strikes_that_count`."""
    return any(sum(since < window for since in strikes) >= most for most, window in _RATES)


def key_is_sound(starts: Sequence[PastStart]) -> bool:
    """Whether nearly all of the key's latest starts were hits. Its earlier quarantines then say nothing about it."""
    return sum(start.outcome is Outcome.HIT for start in starts) >= _HITS_OF_A_SOUND_KEY


def quarantines_have_aged(record: Record, now: float) -> bool:
    """The history is bounded, so a quarantine that it no longer holds is older than all that it does."""
    times = [each.at for each in record.evidence if each.what is EvidenceKind.QUARANTINED]
    last = max(times or [each.at for each in record.evidence[:1]] or [now])
    return record.quarantines > 0 and now > max(last, record.uncacheable_until) + _QUARANTINE_SECONDS
