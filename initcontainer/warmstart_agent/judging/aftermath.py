"""What became of an engine in the minutes after a good verdict. Pure functions."""

import signal

from msgspec.structs import replace

from warmstart.model.messages import MAX_SECONDS, Report
from warmstart.reasons import Outcome, Reason
from warmstart.rules import blame
from warmstart_agent.hook_messages import Observed
from warmstart_agent.judging import start_outcome
from warmstart_agent.judging.start_outcome import StartContext
from warmstart_agent.judging.traces import trace
from warmstart_agent.state import Plan, StartState
from warmstart_hook.shared_dir import new_id

_CRASH_CODES = {
    128 + number for number in (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)
}
# How long after its workers a command may end for its exit code to be theirs.
_EXIT_CODE_SECONDS = 5.0


def is_watched(plan: Plan, report: Report, seen: Observed) -> bool:
    if report.outcome in (Outcome.FAILED, Outcome.SKIPPED) or not seen.warm:
        return False
    return (seen.restored and plan.grant.offer is not None) or (
        report.proven and start_outcome.deferred_suspect(plan) is not None
    )


def is_over(start: StartState, seen: Observed, context: StartContext) -> bool:
    """Whether the watch ends now."""
    if seen.raised or seen.hang or context.stopping:
        return True
    if not seen.alive:
        awaits_code = context.is_supervised and context.exit_code is None
        return not awaits_code or context.now - start.gone_at > _EXIT_CODE_SECONDS
    served, tested = context.now - seen.ready_at, start_outcome.deferred_suspect(start.plan)
    return blame.outlasts(tested, served, ended=False) if tested else served > blame.WATCH_SECONDS


def follow_up(start: StartState, seen: Observed, context: StartContext) -> Report | None:
    """The report at the end of the watch. None if there is nothing to tell."""
    plan = start.plan
    served = min(max((start.gone_at or context.now) - seen.ready_at, 0.001), MAX_SECONDS)
    ended = _how_it_ended(plan, seen, context)
    report = Report(new_id(), Outcome.MISS, Reason.COLD_RETRY, key=plan.grant.key, factors=plan.factors, follow_up=True)
    if tested := start_outcome.deferred_suspect(plan):
        has_finished = not seen.alive and not context.stopping
        if not ended and not has_finished and not blame.outlasts(tested, served, ended=True):
            return None
        return replace(report, suspect=tested, convicts=ended is None)
    if ended is None or plan.grant.offer is None:
        return None
    outcome, reason = ended
    error = trace(seen) or (f"it ended with code {context.exit_code}" if context.exit_code else "it ended")
    detail = f"after serving for {served:.0f} s: {error.splitlines()[0]}"[:1000]
    report = replace(report, outcome=outcome, reason=reason, detail=detail, generation=plan.grant.offer.generation)
    if outcome is Outcome.FAILED:
        return replace(
            report, error=error, failure=start_outcome.suspect(plan, reason, error, late=True, seconds=served)
        )
    return replace(report, stop=start_outcome.suspect(plan, Reason.WARM_CRASH, detail, late=True, seconds=served))


def _how_it_ended(plan: Plan, seen: Observed, context: StartContext) -> tuple[Outcome, Reason] | None:
    # A crash once Python's exit handlers have run is one in the libraries' teardown.
    has_crashed = (bool(seen.fault) or context.exit_code in _CRASH_CODES) and not seen.exited_in_order
    if context.is_supervised:
        is_unexplained = bool(context.exit_code) or bool(seen.errors)
    else:
        is_server = any(worker["server"] for worker in seen.joined)
        is_unexplained = plan.will_answer and (is_server or not seen.exited_in_order)
    out_of_memory = start_outcome.was_oom_killed(seen, context) or any(each["out_of_memory"] for each in seen.errors)
    ending = blame.Ending(
        stopped=context.stopping or any(each["on_purpose"] for each in seen.exited),
        hung=bool(seen.hang),
        out_of_memory=out_of_memory,
    )
    crashed = (seen.raised or has_crashed) and not context.stopping
    return blame.classify_late(ending, crashed=crashed, unexplained=is_unexplained and not seen.alive)
