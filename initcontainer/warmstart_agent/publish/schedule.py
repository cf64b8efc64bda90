"""Decides whether and when a start's cache is published. Pure functions."""

from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.reports import Report, Served
from warmstart.policy import Limits
from warmstart.reasons import Outcome, Publication, Reason
from warmstart_agent.check import start_outcome
from warmstart_agent.check.start_outcome import StartContext
from warmstart_agent.pod.hook_messages import Observed
from warmstart_agent.pod.state import Plan, PublishTask
from warmstart_hook.shared_dir import new_id

_MAX_RETRIES = 20
_LEASE_POLL_SECONDS = 30


def first_task(plan: Plan, report: Report, seen: Observed, context: StartContext) -> PublishTask | None:
    """Plans the start's first publish. Returns None if the start gives no reason to trust its files."""
    if not (isinstance(report, Served) and report.proven and seen.applied) or report.reason is Reason.NO_REFERENCE:
        return None
    offer, now, inspection = plan.grant.offer if seen.restored else None, context.now, context.inspection
    if offer and not offer.validated and report.outcome is Outcome.UNUSED:
        return None
    is_reduced = bool(offer and offer.reduced) and not plan.grant.wants_full
    at_once = offer is None or plan.grant.wants_full or report.reason in (Reason.COMPILED_MORE, Reason.NOT_LOADED)
    return PublishTask(
        publisher=start_outcome.publisher_info(plan, report, seen),
        generation=new_id(),
        proven_at=seen.ready_at,
        parent=offer.generation if offer else None,
        due_at=now if at_once else now + plan.grant.limits.growth_seconds,
        factors=plan.factors if offer else start_outcome.final_factors(plan, inspection),
        inputs=plan.inputs if offer or inspection is None else inspection["inputs"],
        inspection=inspection and {**inspection, "factors": None, "inputs": []},
        reduced=is_reduced,
        has_new_graphs=bool(offer) and not is_reduced and any(warm["compiled"] for warm in seen.warm),
        awaits_peer=plan.tested is not None and keys.spans_pods(plan.factors),
    )


def next_task(task: PublishTask, result: Publication | None, limits: Limits, now: float) -> PublishTask | None:
    """The task after an attempt, or None if another would be pointless. `result` is None if there were no new files."""
    task = replace(task, last_result=result or task.last_result, due_at=now + limits.growth_seconds)
    if result is Publication.PUBLISHED:
        return replace(task, parent=task.generation, generation=new_id(), failures=0, has_new_graphs=False)
    is_passing = result is Publication.ERROR or (result is Publication.EXISTS and task.awaits_peer and not task.parent)
    if is_passing and task.failures < _MAX_RETRIES:
        failures = task.failures + 1
        return replace(task, failures=failures, due_at=now + min(2**failures, limits.lease_seconds))
    if result is Publication.LEASE_HELD:  # The pod that holds it may be deleted before it has published.
        return replace(task, due_at=now + min(limits.lease_seconds, _LEASE_POLL_SECONDS))
    # A parent that is still a Candidate cannot grow yet, but can once it is validated.
    may_grow = result is Publication.EXISTS and task.parent is not None
    return task if may_grow or result in (None, Publication.EMPTY) else None
