"""Writes, advances and clears a start's mark in the agent's state. Pure functions."""

from typing import Any

from msgspec.structs import replace

from warmstart.model.messages import Mark, Stage
from warmstart.model.reports import Miss, Report, mark_of
from warmstart.reasons import Reason
from warmstart.rules import blame
from warmstart_agent.pod.hook_messages import Observed
from warmstart_agent.pod.state import AgentState, Plan

_MARKS_KEPT = 16
_GENERATIONS_AVOIDED = 32


def of(plan: Plan, stage: Stage, **more: Any) -> Mark | None:
    """Returns the mark of a start with staged files. It names the start's own key, so a lender gets no strike."""
    if not (plan.staged and (source := plan.source)):
        return None
    return Mark(plan.start, plan.grant.key, source.generation, stage=stage, on_trial=not source.validated, **more)


def stage_of(seen: Observed) -> Stage:
    """How far a start has come before its verdict."""
    return Stage.WEIGHTS_LOADED if seen.loading or seen.warming or seen.warm else Stage.RESTORED


def advanced(state: AgentState, plan: Plan, stage: Stage) -> AgentState:
    """Writes the start's mark at that stage. If no end is seen after the answer, it may have served for any time."""
    mark = of(plan, stage, seconds=blame.WATCH_SECONDS * (stage is Stage.ANSWERED))
    return _with(state, plan, mark) if mark else state


def settled(state: AgentState, plan: Plan, report: Report | None, now: float) -> AgentState:
    """Leaves the mark of a start that did not finish, or clears the start's own, or the one that it has tested."""
    left, tested = (mark_of(report), report.tested) if report else (None, None)
    if isinstance(report, Miss) and report.convicts and tested and tested.stage > Stage.RESTORED:
        generation = state.marks.get(plan.configuration, tested).generation  # A server's mark may be a peer's.
        # Someone who stops a start may only have changed their mind, so the first stop is just noted.
        was_stopped = tested.reason is Reason.INTERRUPTED and tested.stage < Stage.ANSWERED
        until = now if was_stopped and generation not in state.avoid else now + blame.DAY
        avoid = [*state.avoid.items(), (generation, until)]
        state = replace(state, avoid=dict(avoid[-_GENERATIONS_AVOIDED:]))
    return _with(state, plan, left) if left or tested or plan.staged else state


def avoided(state: AgentState, now: float) -> list[str]:
    return [generation for generation, until in state.avoid.items() if until > now]


def _with(state: AgentState, plan: Plan, mark: Mark | None) -> AgentState:
    name = plan.configuration
    others = [each for each in state.marks.items() if each[0] != name][1 - _MARKS_KEPT :]
    return replace(state, marks=dict([*others, (name, mark)] if mark else others))
