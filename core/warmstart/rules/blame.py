"""Whether a failure is a cache's fault, as pure functions. No error's text plays a part.

A start on a restored cache leaves a `Mark` unless it finishes. The start that finds the mark is cold, and if that one
gets further, the cache has a strike. Strikes that come too often quarantine it.
"""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from warmstart.model import answers
from warmstart.model.answers import Reference
from warmstart.model.messages import Mark, PublisherInfo, Stage
from warmstart.model.records import EvidenceKind, Record
from warmstart.model.reports import Excuse, Miss, Report, Skipped, StartSummary, Unproven, mark_of
from warmstart.policy import Limits
from warmstart.reasons import Outcome, Reason

HOUR = 3600.0
DAY = 24 * HOUR
WARM_FAILURES = frozenset({Reason.WARM_CRASH, Reason.WARM_HANG, Reason.WRONG_ANSWER, Reason.UNCHECKED})
# A start has finished once it has served this long, or is stopped in order.
WATCH_SECONDS = 300.0
# A pod cannot see whether a peer in another pod still loads weights. This is how long torch.distributed waits for one.
PEER_SECONDS = 1800.0
# A validated cache is quarantined at this many strikes within this many starts of its key.
_RATES = ((2, 10), (3, 30))
_STRIKE_SECONDS = 7 * DAY
_QUARANTINE_SECONDS = 30 * DAY
_HITS_OF_A_SOUND_KEY = 24
_HANG_FACTOR = 3
_SLACK_SECONDS = 5.0


def limit_of_warm_up(publisher: PublisherInfo, limits: Limits, *, is_unsure: bool) -> float:
    """How long a warm-up or a first request on a restored cache may run without progress.

    `is_unsure` is for a start that the publisher's says little about: it has peers in other pods, or only borrowed.
    """
    return (
        _HANG_FACTOR * max(publisher.cold.compile_seconds, publisher.cold.probe_seconds)
        + limits.hang_seconds
        + PEER_SECONDS * is_unsure
    )


def excuse(report: Report, how: Excuse = Excuse.FORCED) -> Report:
    """Returns the report of a pod that is being evicted or deleted, which explains any end of its engine."""
    if isinstance(report, Miss):
        return replace(report, bad_answer=False)
    if not isinstance(report, Unproven):
        return report
    mark = replace(report.mark, is_excused=True) if report.mark and report.mark.stage < Stage.ANSWERED else None
    kept = {**asdict(report), "reason": Reason.INTERRUPTED, "detail": "", "error": "", "mark": mark, "tested": None}
    return replace(Skipped(**kept), excuse=max(how, report.excuse))


def blamed(report: Report) -> Mark | None:
    """Returns the mark that the start leaves, unless that is excused."""
    mark = mark_of(report)
    return None if mark is None or mark.is_excused else mark


def convicts(mark: Mark, cold: Reference | None) -> bool:
    """Whether a cold start that got further than the mark earns the cache a strike. `cold` holds its answers."""
    if mark.answered and cold:
        return answers.differ(cold, mark.answered) and not (mark.expected and answers.differ(cold, mark.expected))
    return not mark.is_excused and mark.reason is not Reason.UNCHECKED


def next_reference(mark: Mark | None, cold: Reference) -> Reference:
    """What a cold start leaves for later trials. If three with the same weights differ, the engine does not repeat."""
    if not (mark and mark.expected and answers.differ(cold, mark.expected)):
        return cold
    agrees_with_warm = mark.answered is not None and not answers.differ(cold, mark.answered)
    if mark.expected.is_second and not agrees_with_warm:
        return Reference(cold.weights, {})
    return replace(cold, is_second=not agrees_with_warm)


def seconds_to_outlast(mark: Mark) -> float:
    """How long a cold start must serve to get further than a mark that was left after the answer."""
    return min(2 * mark.seconds + _SLACK_SECONDS, WATCH_SECONDS)


def strikes_that_count(record: Record, generation: str, starts: Sequence[StartSummary], now: float) -> list[int]:
    """Returns, for each recent strike, how many starts the key has had since. A success erases none."""
    times: list[float] = []
    for each in record.evidence:
        if each.what is EvidenceKind.RELEASED:
            times = []
        elif each.what is EvidenceKind.STRIKE and each.generation == generation and now < each.at + _STRIKE_SECONDS:
            times.append(each.at)
    since = (sum(start.at > at for start in starts) for at in times)
    return [count for count in since if count < _RATES[-1][1]]


def earns_quarantine(strikes: Sequence[int]) -> bool:
    """Whether a validated cache's strikes, from `strikes_that_count`, have come too often."""
    return any(sum(since < window for since in strikes) >= most for most, window in _RATES)


def key_is_sound(starts: Sequence[StartSummary]) -> bool:
    """Whether nearly all of the key's latest starts were hits. Its earlier quarantines then say nothing about it."""
    return sum(start.outcome is Outcome.HIT for start in starts) >= _HITS_OF_A_SOUND_KEY


def quarantines_have_aged(record: Record, now: float) -> bool:
    """Whether the key's last quarantine is old enough to forget.

    The history is bounded, so a quarantine that it no longer holds is older than all that it does.
    """
    times = [each.at for each in record.evidence if each.what is EvidenceKind.QUARANTINED]
    last = max(times or [each.at for each in record.evidence[:1]] or [now])
    return record.quarantines > 0 and now > max(last, record.uncacheable_until) + _QUARANTINE_SECONDS
