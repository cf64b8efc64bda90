"""Decides whether an engine has finished its start, in the minutes after a good verdict. Pure functions."""

from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.messages import MAX_SECONDS, Mark, Stage
from warmstart.model.reports import Excuse, Failed, Miss, Report, Served, Skipped
from warmstart.reasons import Reason
from warmstart.rules import blame
from warmstart_agent.check import marks, start_outcome
from warmstart_agent.check.start_outcome import StartContext
from warmstart_agent.check.traces import trace
from warmstart_agent.pod.hook_messages import Observed
from warmstart_agent.pod.state import Plan, StartState
from warmstart_hook.shared_dir import new_id

# How long after its workers a command may end for its exit code to be theirs.
_EXIT_CODE_SECONDS = 5.0
_FIRST_SIGNAL_CODE = 128


def is_needed(plan: Plan, report: Report, seen: Observed) -> bool:
    """Whether the start has a mark of its own to clear, or one to outlast."""
    return (
        isinstance(report, Served) and bool(seen.warm) and (seen.restored or bool(_to_outlast(plan) and report.proven))
    )


def is_over(start: StartState, seen: Observed, context: StartContext) -> bool:
    if seen.raised or seen.hang or context.stopping or not seen.warm:
        return True
    if not seen.alive:
        awaits_code = context.is_supervised and context.exit_code is None
        return not awaits_code or context.now - start.gone_at > _EXIT_CODE_SECONDS
    tested = _to_outlast(start.plan)
    return context.now - seen.ready_at > (blame.seconds_to_outlast(tested) if tested else blame.WATCH_SECONDS)


def follow_up(start: StartState, seen: Observed, context: StartContext) -> Report | None:
    """Returns the report at the end of the watch, or None if a warm start has finished."""
    plan, reason = start.plan, _why_unfinished(seen, context)
    if tested := _to_outlast(plan):
        miss = Miss(new_id(), Reason.COLD_RETRY, key=plan.grant.key, factors=plan.factors, follow_up=True)
        return replace(miss, tested=tested, convicts=not reason and blame.convicts(tested, None), proof=start.proof)
    if reason is None:
        if not keys.spans_pods(plan.factors) or (seen.alive and not context.stopping):
            return None
        # Its peers may now crash for lack of it.
        ended = Skipped(new_id(), Reason.INTERRUPTED, key=plan.grant.key, factors=plan.factors, follow_up=True)
        return replace(ended, excuse=Excuse.FORCED) if _is_out_of_memory(seen, context) else ended
    served = min(max((start.gone_at or context.now) - seen.ready_at, 0.0), MAX_SECONDS)
    error = trace(seen) or (f"it ended with code {context.exit_code}" if context.exit_code else "it was killed")
    return (Skipped if reason is Reason.INTERRUPTED else Failed)(
        start=new_id(),
        reason=reason,
        detail=f"after serving for {served:.0f} s: {error.splitlines()[0]}"[:1000],
        key=plan.grant.key,
        factors=plan.factors,
        generation=plan.grant.offer.generation if plan.grant.offer else None,
        follow_up=True,
        mark=marks.of(plan, Stage.ANSWERED, reason=reason, error=error, seconds=served),
        error=error,
    )


def _to_outlast(plan: Plan) -> Mark | None:
    return plan.tested if plan.tested and plan.tested.stage is Stage.ANSWERED else None


def _why_unfinished(seen: Observed, context: StartContext) -> Reason | None:
    """Returns None for an engine that still serves, was stopped in order, or ran out of memory."""
    if seen.hang:
        return Reason.WARM_HANG
    # A signal once Python's exit handlers have run is a crash in the libraries' teardown.
    is_orderly = seen.exited_in_order and not 0 < (context.exit_code or 0) < _FIRST_SIGNAL_CODE
    if _is_out_of_memory(seen, context) or context.stopping or is_orderly or not seen.warm:
        return None
    if seen.raised or seen.errors or seen.fault or context.exit_code:
        return Reason.WARM_CRASH
    return None if seen.alive or context.exit_code == 0 else Reason.INTERRUPTED


def _is_out_of_memory(seen: Observed, context: StartContext) -> bool:
    return start_outcome.was_oom_killed(seen, context) or any(each["out_of_memory"] for each in seen.errors)
