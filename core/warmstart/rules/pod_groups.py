"""Blame for a server whose pods start and fail together, as pure functions.

The pod that shows a failure need not hold the cache that caused it: one rank hangs, and another times out. So the
server has one mark, which makes all its pods start cold, and one verdict, which is its leader's.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from warmstart.model import answers, keys
from warmstart.model.answers import Reference
from warmstart.model.messages import MAX_REFERENCES, Caller, Mark
from warmstart.model.records import Group, Member, TrialSlots
from warmstart.model.reports import Excuse, Failed, Hit, Miss, Partial, Report, Served, Trial, Unproven, mark_of
from warmstart.reasons import Proof, Reason
from warmstart.rules.blame import DAY

# Workloads whose pods are all one server, if their engines span pods.
_ONE_SERVER = ("StatefulSet/", "RayCluster/")
_WHOLE_WORKLOAD = "all"


class Verdict(Struct, frozen=True):
    """What a report means for the caches of the server's pods."""

    # Whether the report's own success must wait for the leader's answer.
    is_held: bool = False
    # Candidates that have passed, and those that are withheld until the cold retry reports.
    validated: list[Mark] = []
    withheld: list[Mark] = []
    # Whether the cold retry has settled the mark, with the caches that get a strike and those that do not.
    is_settled: bool = False
    struck: list[Mark] = []
    cleared: list[Mark] = []
    end_engine: bool = False


def placed(caller: Caller, factors: keys.Factors) -> Caller:
    """Returns the caller with the group and member that its factors imply."""
    if not caller.group and keys.spans_pods(factors) and caller.workload.startswith(_ONE_SERVER):
        return replace(caller, group=_WHOLE_WORKLOAD, member=keys.place(factors))
    return caller


def as_found(group: Group, caller: Caller, start: str) -> Group:
    """Returns the group as a start finds it: with a mark, if this pod's last start ended with no report.

    A workload may hold several servers after all. There, such a start may be another server's, and still under way.
    """
    earlier = group.members.get(caller.member)
    if group.mark or earlier is None or earlier.start == start:
        return group
    starting = {name: each for name, each in group.members.items() if not each.answered}
    if earlier.answered or caller.group == _WHOLE_WORKLOAD:
        return replace(group, members=starting)
    loaded = [each.cache for each in starting.values() if each.cache]
    return _marked(group, loaded[0]) if loaded else Group()


def after_grant(group: Group, caller: Caller, factors: keys.Factors, member: Member) -> Group:
    group = as_found(group, caller, member.start)
    if group.mark and not member.cache:
        # A new revision may work because it fixes the pod, so its success says nothing about the cache.
        earlier = group.members.get(caller.member)
        cache = earlier.cache if earlier and earlier.revision == member.revision else None
        member = replace(member, cache=cache, is_cold_retry=True)
    leader_start = member.start if is_leader(factors) else group.leader_start
    return replace(_with(group, caller, member), leader_start=leader_start)


def after_report(
    group: Group, caller: Caller, report: Report, references: Sequence[Reference] = ()
) -> tuple[Group, Verdict]:
    """`references` are the answers of earlier servers with these settings, for a leader that has no cache."""
    own, left = group.members.get(caller.member), mark_of(report)
    excuse = report.excuse if isinstance(report, Unproven) else Excuse.NONE
    is_headless = keys.spans_pods(report.factors) and not is_leader(report.factors) and bool(group.leader_start)
    is_held = is_headless and isinstance(report, Served) and report.proof in ("", Proof.WARM_UP)
    if own is None or not (report.follow_up or own.start == report.start):
        return group, Verdict(is_held)  # The pod has started again since.
    if group.mark is None and (mark := _mark_of_cold_leader(group, report, references)):
        group = _marked(group, mark)
        return group, Verdict(withheld=_on_trial(group), end_engine=True)
    if group.mark is None and isinstance(report, Served) and not (isinstance(report, Miss) and report.bad_answer):
        return _after_success(group, caller, report, is_held)
    if group.mark is None:
        return _after_failure(_with(group, caller, replace(own, is_excused=bool(excuse))), caller, report)
    if report.tested and own.is_cold_retry and not (is_held and _has_leader(group)):
        return group, _settle(group, group.mark, isinstance(report, Miss) and report.convicts)
    if excuse is Excuse.FORCED and not own.is_cold_retry:  # Its peers have crashed for lack of it.
        return replace(group, mark=replace(group.mark, is_excused=True)), Verdict(is_held=True)
    if left and left.stage > group.mark.stage:  # A peer that was still loading its weights has reported first.
        group = replace(group, mark=replace(left, is_excused=group.mark.is_excused))
    is_repeated = isinstance(report, Miss) and group.mark is not None and group.mark.start == report.start
    return group, Verdict(is_held=True, withheld=_on_trial(group) if left else [], end_engine=is_repeated)


def with_references(known: Group, references: Sequence[Reference], now: float) -> Group:
    """Keeps a server's answers beside any that differ, as those on other hardware may.

    The day changes the document, so that retention keeps one that is in use.
    """
    others = [each for each in known.references if not any(_agree(each, new) for new in references)]
    return Group(references=[*others, *references][-MAX_REFERENCES:], day=int(now // DAY))


def after_verdict(group: Group, verdict: Verdict) -> Group:
    """Lets the pods start warm again, once a verdict that settles the mark is recorded."""
    others = {name: each for name, each in group.members.items() if not each.is_cold_retry}
    return replace(group, mark=None, members=others) if verdict.is_settled else group


def is_starting(group: Group) -> bool:
    return group.mark is not None or not all(each.answered for each in group.members.values())


def peer_had_no_slot(group: Group, caller: Caller) -> bool:
    return any(each.had_no_slot and not each.answered for name, each in group.members.items() if name != caller.member)


def take_slot(slots: TrialSlots, server: str, most: int, until: float, now: float) -> tuple[TrialSlots, bool]:
    holders = {name: at for name, at in slots.holders.items() if at > now}
    is_free = server in holders or len(holders) < most
    return TrialSlots({server: until, **holders} if is_free else holders), is_free


def free_slot(slots: TrialSlots, server: str) -> TrialSlots:
    return TrialSlots({name: at for name, at in slots.holders.items() if name != server})


def _after_success(group: Group, caller: Caller, report: Served, is_held: bool) -> tuple[Group, Verdict]:
    if report.follow_up:
        return group, Verdict()
    own, has_loaded = group.members[caller.member], not isinstance(report, Miss) or bool(report.lender)
    passed = is_held and report.proven and isinstance(report, Hit | Trial | Partial)
    own = replace(own, cache=own.cache if has_loaded else None, passed=passed, answered=own.answered or not is_held)
    members = {**group.members, caller.member: own}
    if is_held and not _has_leader(group):  # No answer will come, so its start is over and proves nothing.
        members[caller.member] = replace(own, answered=True, passed=False)
    elif report.start == group.leader_start:
        # An answer that could not be checked ends the start too, but it validates no peer's cache.
        members = {
            name: replace(each, answered=True, cache=each.cache and _as_tried(each.cache, report.proven))
            for name, each in members.items()
        }
    proven = [each.cache for each in members.values() if each.cache and each.passed and each.answered]
    return replace(group, members=members), Verdict(is_held, [cache for cache in proven if cache.on_trial])


def _as_tried(cache: Mark, is_proven: bool) -> Mark:
    return cache if is_proven else replace(cache, on_trial=False)


def _mark_of_cold_leader(group: Group, report: Report, references: Sequence[Reference]) -> Mark | None:
    """Returns a mark if the leader's answers, which its own agent cannot check, do not clear its peers' caches."""
    warm = [each.cache for each in group.members.values() if each.cache]
    if not (warm and isinstance(report, Miss) and report.start == group.leader_start):
        return None
    mark, own = replace(warm[0], start=report.start, reason=Reason.WRONG_ANSWER), report.answers
    if report.bad_answer:
        return mark
    if own and (known := [each for each in references if each.weights == own.weights]):
        is_right = any(_agree(each, own) for each in known)
        return None if is_right else replace(mark, answered=own if own.answers else None, expected=known[-1])
    peers = [each for each in group.members.values() if each.start != report.start and not each.has_borrowed]
    is_new = any(each.cache and each.cache.on_trial for each in peers)
    return replace(mark, reason=Reason.UNCHECKED, answered=own) if is_new and own and own.answers else None


def _agree(known: Reference, new: Reference) -> bool:
    return known.weights == new.weights and not answers.differ(known, new) and bool(new.answers or not known.answers)


def _after_failure(group: Group, caller: Caller, report: Report) -> tuple[Group, Verdict]:
    mark, loaded = mark_of(report), [each.cache for each in group.members.values() if each.cache]
    if mark and mark.start != group.members[caller.member].start:
        return group, Verdict()
    if mark is None and loaded and isinstance(report, Failed):  # It was cold, and a peer was not.
        mark = replace(loaded[0], start=report.start, reason=Reason.WARM_CRASH)
    group = _marked(group, mark) if mark else group
    return group, Verdict(withheld=_on_trial(group))


def _marked(group: Group, mark: Mark) -> Group:
    """A pod that was taken away explains what then happens to its peers."""
    is_excused = mark.is_excused or any(each.is_excused for each in group.members.values())
    return replace(group, mark=replace(mark, is_excused=is_excused))


def _has_leader(group: Group) -> bool:
    """Whether the leader has asked for a cache in this start of the server."""
    return any(each.start == group.leader_start for each in group.members.values())


def _on_trial(group: Group) -> list[Mark]:
    is_blamed = group.mark is not None and not group.mark.is_excused
    return [each.cache for each in group.members.values() if is_blamed and each.cache and each.cache.on_trial]


def _settle(group: Group, mark: Mark, convicts: bool) -> Verdict:
    """Decides which of the server's caches get a strike.

    A hang or a wrong answer may come from any rank, so the Candidates go first. A crash also shows its own pod.
    """
    caches = [each.cache for each in group.members.values() if each.cache and each.is_cold_retry]
    any_on_trial = any(cache.on_trial for cache in caches)

    def is_struck(cache: Mark) -> bool:
        has_crashed = cache.start == mark.start and mark.reason is Reason.WARM_CRASH
        return convicts and not mark.is_excused and (cache.on_trial or has_crashed or not any_on_trial)

    struck = [
        replace(cache, reason=mark.reason, error=mark.error, stage=mark.stage) for cache in filter(is_struck, caches)
    ]
    return Verdict(is_settled=True, struck=struck, cleared=[cache for cache in caches if not is_struck(cache)])


def is_leader(factors: keys.Factors) -> bool:
    return keys.spans_pods(factors) and keys.place(factors) == keys.LEADER


def _with(group: Group, caller: Caller, member: Member) -> Group:
    return replace(group, members={**group.members, caller.member: member})
