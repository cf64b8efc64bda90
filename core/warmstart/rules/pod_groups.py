"""What the registry remembers for pods whose agent does not outlive a failure, as pure functions.

In a server that spans pods, the pod that shows a failure need not hold the cache that caused it: one rank hangs, and
another times out. So it is one trial with one verdict. After a failure the whole group's next start is cold, and a
headless pod's success counts only once its leader has answered.
"""

from msgspec import Struct
from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.messages import Caller, Offer, Report, Suspect
from warmstart.model.records import Group, Member
from warmstart.reasons import Outcome, Proof, Reason
from warmstart.rules import blame

# The group of independent pods that start side by side and are each replaced on failure, as in a batch Job.
# Only a reported failure makes their next start cold.
ANY_POD = "any"
# Likewise for the runs of one command under `warmstart run`.
ANY_RUN = "run"
INDEPENDENT = (ANY_POD, ANY_RUN)
# Workloads whose pods are all one server, if their engines span pods.
_WHOLE_WORKLOAD = "all"
_ONE_SERVER = ("StatefulSet/", "RayCluster/")
WARM_SUCCESSES = (Outcome.HIT, Outcome.TRIAL, Outcome.PARTIAL)


class Settlement(Struct, frozen=True):
    """What a report means for the group."""

    # Whether the report's own success must wait for the leader's answer.
    held: bool = False
    # Headless pods whose success now counts: a trial has passed, or a cold retry convicts its `failure`.
    settled: list[Member] = []
    end_engine: bool = False


def placed(caller: Caller, factors: keys.Factors) -> Caller:
    """The caller with the group and member that its factors imply, whatever the engine goes on to load."""
    if caller.group in INDEPENDENT:
        return replace(caller, member=keys.configuration(factors)[: keys.SHORT])
    if not caller.group and keys.spans_pods(factors) and caller.workload.startswith(_ONE_SERVER):
        return replace(caller, group=_WHOLE_WORKLOAD, member=keys.place(factors))
    return caller


def unconfirmed(group: Group, caller: Caller, start: str) -> Member | None:
    """This member's earlier start, if it never reported success. This start is then cold."""
    member = group.members.get(caller.member)
    return member if member and not member.confirmed and member.start != start else None


def after_grant(group: Group, caller: Caller, start: str, factors: keys.Factors, offer: Offer | None) -> Group:
    if caller.group in INDEPENDENT:
        return group
    if _is_leader(factors):
        group = replace(group, leader_start=start)
    member = group.members.get(caller.member)
    if member and member.failure:
        return _with(group, caller, replace(member, passed=False, answered=False))
    if offer:
        granted = Member(start, caller.revision, offer.key, offer.generation, on_trial=not offer.validated)
        return _with(group, caller, granted)
    # A cache that is no longer loaded cannot be blamed for this start.
    return _with(group, caller, None) if member and member.confirmed else group


def after_start(group: Group, caller: Caller, report: Report, now: float) -> tuple[Group, Settlement]:
    suspect, stop = blame.next_suspect(report, group.stops.get(caller.member), now)
    stops = {name: each for name, each in group.stops.items() if name != caller.member and now < each.until}
    group = replace(group, stops={**stops, caller.member: stop} if stop else stops)
    if caller.group in INDEPENDENT:
        return _after_independent_start(group, caller, report, suspect), Settlement()
    if not suspect and (report.follow_up or report.outcome is Outcome.SKIPPED):
        return group, Settlement()
    if suspect or report.outcome is Outcome.FAILED:
        return _after_failure(group, caller, report, suspect), Settlement()
    if report.bad_answer and report.start == group.leader_start and _peers(group, caller):
        is_retry = unconfirmed(group, caller, report.start) is not None
        return _after_failure(group, caller, report, None), Settlement(end_engine=not is_retry)
    return _after_success(group, caller, report)


def forget(group: Group, settled: list[Member]) -> Group:
    """Once their strikes are recorded, the pods whose cold retry was settled may start warm again."""
    return replace(group, members={name: m for name, m in group.members.items() if not (m.failure and m in settled)})


def _is_leader(factors: keys.Factors) -> bool:
    return keys.spans_pods(factors) and keys.place(factors) == keys.LEADER


def _peers(group: Group, caller: Caller) -> dict[str, Member]:
    """The other members that have loaded a cache."""
    return {name: peer for name, peer in group.members.items() if name != caller.member and peer.generation}


def _after_success(group: Group, caller: Caller, report: Report) -> tuple[Group, Settlement]:
    member = group.members.get(caller.member)
    is_headless = keys.spans_pods(report.factors) and not _is_leader(report.factors)
    held = is_headless and bool(group.leader_start) and report.proof in ("", Proof.WARM_UP)
    if member and held and member.failure and report.convicts:
        group = _with(group, caller, replace(member, passed=True))
    elif report.outcome is Outcome.MISS:
        group = _with(group, caller, None)
    elif member and member.start == report.start and not member.failure:
        passed = held and report.proven and report.outcome in WARM_SUCCESSES
        group = _with(group, caller, replace(member, confirmed=True, passed=passed))
    if report.proven and report.start == group.leader_start:
        group = replace(group, members={name: replace(each, answered=True) for name, each in group.members.items()})
    settled = [m for m in group.members.values() if m.passed and m.answered and (m.on_trial or m.failure)]
    return group, Settlement(held, settled)


def _after_failure(group: Group, caller: Caller, report: Report, suspect: Suspect | None) -> Group:
    member = group.members.get(caller.member)
    if suspect and not (member and member.start == suspect.start):
        return group  # A later start of this member has been recorded since.
    if not suspect and unconfirmed(group, caller, report.start):
        # The cold retry failed too. So no cache is blamed, and starts stay cold until one works.
        cleared = {name: Member(m.start, m.revision) if m.failure else m for name, m in group.members.items()}
        return replace(group, members=cleared)
    if report.reason in (Reason.OUT_OF_MEMORY, Reason.EARLY_FAILURE):
        return group
    peers = {name: peer for name, peer in _peers(group, caller).items() if not peer.failure}
    if not peers and not member:
        return group
    any_on_trial = any(each.on_trial for each in group.members.values())

    def tested(each: Member, failure: Suspect | None) -> Suspect | None:
        is_own = each is member
        is_suspect = blame.suspect_among_peers(
            suspect, is_own=is_own, on_trial=each.on_trial, any_on_trial=any_on_trial
        )
        return failure if is_suspect else None

    def by_peer(peer: Member) -> Suspect:
        reason = suspect.reason if suspect else Reason.WRONG_ANSWER if report.bad_answer else Reason.WARM_CRASH
        found = Suspect(peer.start, peer.key, peer.generation, reason, f"{caller.pod}, of the same group, failed")
        found = replace(found, on_trial=peer.on_trial)
        return replace(found, late=suspect.late, seconds=suspect.seconds) if suspect else found

    changed = {
        name: replace(peer, confirmed=False, passed=False, failure=tested(peer, by_peer(peer)))
        for name, peer in peers.items()
    }
    own = tested(member, suspect) if member else None
    failed = Member(suspect.start if suspect else report.start, caller.revision, failure=own)
    return replace(group, members={**group.members, **changed, caller.member: failed})


def _after_independent_start(group: Group, caller: Caller, report: Report, suspect: Suspect | None) -> Group:
    member = group.members.get(caller.member)
    if suspect:
        return _with(group, caller, Member(suspect.start, caller.revision, failure=suspect))
    if not member or (report.suspect and report.suspect.start != member.start):
        return group  # A later failure is still waiting for its own cold retry.
    if report.suspect and caller.group == ANY_RUN:
        return _with(group, caller, None)  # The user may have fixed the program, so allow a warm start.
    if report.outcome is Outcome.FAILED:
        return _with(group, caller, replace(member, failure=None)) if report.suspect else group
    return _with(group, caller, None) if report.reason is Reason.COLD_RETRY else group


def _with(group: Group, caller: Caller, member: Member | None) -> Group:
    others = {name: each for name, each in group.members.items() if name != caller.member}
    return replace(group, members={**others, caller.member: member} if member else others)
