"""What the agent keeps of a start for the next ones. Pure functions."""

from msgspec.structs import replace

from warmstart.model.messages import PublishReport, Report
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules import blame
from warmstart_agent import outbox, planning
from warmstart_agent.state import AgentState, QueuedReport, StartState

_GENERATIONS_AVOIDED = 32
_KEYS_KEPT = 64
# Each has a whole cache on the disk.
_UNPUBLISHED_KEPT = 3
# The `due_at` of a task that waits for the end of the watch.
HELD = 1e11


def with_start(state: AgentState, start: StartState, has_files: bool) -> AgentState:
    """`has_files` says whether the hook kept the cache of the start before."""
    before = [state.start] if state.start and state.start.publish_task and has_files else []
    return replace(
        state,
        start=start,
        unpublished=[*state.unpublished, *before][-_UNPUBLISHED_KEPT:],
        starts=state.starts + 1,
        keys=[*state.keys, planning.digest(start.plan, start)][-_KEYS_KEPT:],
    )


def with_report(state: AgentState, report: Report, now: float, *, may_have_loaded: bool = False) -> AgentState:
    state = outbox.with_queued(state, QueuedReport(report=report))
    if report.outcome is Outcome.MISS and not report.proven and report.key and not report.follow_up:
        unproven = PublishReport(report.start, report.key, Publication.UNPROVEN, report.detail)
        state = outbox.with_queued(state, QueuedReport(published=unproven))
    suspect, stop = blame.next_suspect(report, state.stop, now)
    # An engine with another key does not test it, and nor does one that was skipped or stopped.
    is_open = state.suspect and (report.outcome is Outcome.SKIPPED or report.key != state.suspect.key)
    return replace(
        state,
        next_start_cold=blame.must_start_cold(state.next_start_cold, report, suspect, may_have_loaded=may_have_loaded),
        suspect=suspect or (state.suspect if is_open else None),
        stop=stop,
        probe_has_failed=state.probe_has_failed or report.reason is Reason.PROBE_FAILURE,
        avoid=list(dict.fromkeys([*state.avoid, *blame.to_avoid(report, suspect)]))[-_GENERATIONS_AVOIDED:],
    )
