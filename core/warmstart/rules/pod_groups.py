"""The rules for a group of pods that is replaced whole when one fails, as pure functions.

The pod that shows a failure need not hold the cache that caused it: one rank hangs, and another times out.
So after a failure every cache in the group is a suspect, and the whole group's next start is cold.
"""

from msgspec.structs import replace

from warmstart.model.messages import Caller, Offer, Report, Suspect
from warmstart.model.records import Group, Member
from warmstart.reasons import Outcome, Reason
from warmstart.rules.workload_history import suspect_of

# The group of independent pods that start side by side and are each replaced on failure, as in a batch Job.
# Only a reported failure makes their next start cold.
ANY_POD = "any"


def unconfirmed(group: Group, caller: Caller, start: str) -> Member | None:
    """This member's earlier start, if it never reported success. This start is then cold."""
    member = group.members.get(caller.member)
    return member if member and not member.confirmed and member.start != start else None


def after_grant(group: Group, caller: Caller, start: str, offer: Offer | None) -> Group:
    if caller.group == ANY_POD:
        return group
    member = group.members.get(caller.member)
    if offer and not (member and member.failure):
        return _with(group, caller, Member(start, caller.revision, offer.key, offer.generation))
    # A cache that is no longer loaded cannot be blamed for this start.
    return _with(group, caller, None) if not offer and member and member.confirmed else group


def after_start(group: Group, caller: Caller, report: Report) -> Group:
    member = group.members.get(caller.member)
    if report.outcome is Outcome.SKIPPED:
        return group
    if caller.group == ANY_POD:
        return _after_independent_start(group, caller, report)
    if report.outcome is Outcome.FAILED:
        return _after_failure(group, caller, report)
    if report.outcome is Outcome.MISS:
        return _with(group, caller, None)
    if member and member.start == report.start and not member.failure:
        return _with(group, caller, replace(member, confirmed=True))
    return group


def _after_failure(group: Group, caller: Caller, report: Report) -> Group:
    member, suspect = group.members.get(caller.member), suspect_of(report)
    if suspect and not (member and member.start == report.start):
        return group  # A later start of this member has been recorded since.
    if unconfirmed(group, caller, report.start):
        # The cold retry failed too. So no cache is blamed, and starts stay cold until one works.
        cleared = {name: Member(m.start, m.revision) if m.failure else m for name, m in group.members.items()}
        return replace(group, members=cleared)
    if report.reason is Reason.OUT_OF_MEMORY:
        return group
    reason, error = suspect.reason if suspect else Reason.WARM_CRASH, f"{caller.pod}, of the same group, failed"
    peers = {
        name: replace(peer, confirmed=False, failure=Suspect(peer.start, peer.key, peer.generation, reason, error))
        for name, peer in group.members.items()
        if name != caller.member and peer.generation and not peer.failure
    }
    if not peers and not member:
        return group
    failed = Member(report.start, caller.revision, failure=suspect)
    return replace(group, members={**group.members, **peers, caller.member: failed})


def _after_independent_start(group: Group, caller: Caller, report: Report) -> Group:
    member = group.members.get(caller.member)
    if suspect := suspect_of(report):
        return _with(group, caller, Member(report.start, caller.revision, failure=suspect))
    if not member or (report.suspect and report.suspect.start != member.start):
        return group  # A later failure is still waiting for its own cold retry.
    if report.outcome is Outcome.FAILED:
        return _with(group, caller, replace(member, failure=None)) if report.suspect else group
    return _with(group, caller, None) if report.reason is Reason.COLD_RETRY else group


def _with(group: Group, caller: Caller, member: Member | None) -> Group:
    others = {name: each for name, each in group.members.items() if name != caller.member}
    return replace(group, members={**others, caller.member: member} if member else others)
