"""Pre-warms several servers side by side, and shows how far each pod has come."""

import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from warmstart.reasons import Reason
from warmstart_cli.manifests.releases import Planned
from warmstart_cli.output import note
from warmstart_operator.jobs.prewarming import Prewarm
from warmstart_operator.jobs.progress import Progress, Stage
from warmstart_operator.kube.client import Kube, KubeError

# A group that has only some of its nodes for this long makes room for the others, until one is done.
_GIVE_WAY_SECONDS = 30
_OUTAGE_SECONDS = 60


@dataclass(eq=False)
class _Task:
    planned: Planned
    work: Prewarm
    # The time spent on it. Waiting for another server's GPUs does not count.
    seconds: float = 0.0
    has_given_way: bool = False
    latest: Progress = field(default_factory=lambda: Progress(Stage.WAITING, ""))
    failing_since: float | None = None
    shown: dict[str, str] = field(default_factory=dict)
    result: Progress | None = None


def run(kube: Kube, release: list[Planned], timeout: int) -> list[Progress]:
    """Returns each server's result. However it ends, it deletes its Jobs."""
    tasks = [_Task(each, Prewarm(kube, each.namespace, each.server, timeout)) for each in release if each.server]
    began = time.monotonic()
    with ExitStack() as cleaning:
        for task in tasks:
            cleaning.callback(_clean, task)
        while active := [task for task in tasks if task.result is None]:
            turn = time.monotonic()
            working = [task for task in active if not task.has_given_way]
            for task in working:
                _advance(
                    kube, task, timeout, turn - began, has_rival=any(_goes_before(each, task, tasks) for each in tasks)
                )
            if any(task.result for task in working) or all(task.has_given_way for task in active):
                for task in active:
                    task.has_given_way = False
            time.sleep(any(task.result is None for task in active))
            for task in working:
                is_queued = task.latest.stage is Stage.UNSCHEDULABLE and any(map(_has_room, working))
                task.seconds += 0 if is_queued else time.monotonic() - turn
    return [task.result for task in tasks if task.result]


def _has_room(task: _Task) -> bool:
    return not (task.result or task.has_given_way or task.latest.stage is Stage.UNSCHEDULABLE)


def _goes_before(other: _Task, task: _Task, tasks: list[_Task]) -> bool:
    """Of two groups that each have some nodes, the earlier keeps them."""
    holds_some = other.latest.partly_scheduled_seconds > 0 and not (other.result or other.has_given_way)
    return other is not task and (tasks.index(other) < tasks.index(task) if holds_some else _has_room(other))


def _advance(kube: Kube, task: _Task, timeout: int, clock: float, *, has_rival: bool) -> None:
    task.latest = found = _step(task, clock)
    if found.is_pending and has_rival and found.partly_scheduled_seconds > _GIVE_WAY_SECONDS:
        task.has_given_way, found = True, Progress(Stage.WAITING, "There is no room for all its pods, so it goes later")
        _clean(task)
    if found.is_pending and task.seconds > timeout:
        found = Progress(Stage.FAILED, f"Not done in {timeout} s (--timeout). {found.message}")
    for each in found.members or [found] * found.is_pending:
        who = f"{task.planned.workload}{f' {each.pod}' if each.pod else ''}"
        if task.shown.get(who) != each.message:
            task.shown[who] = each.message
            note(f"[{clock:4.0f} s] {who}: {each.message}")
    if not found.is_pending:
        if found.stage is Stage.FAILED and found.reason in (Reason.HOOK_NEVER_RAN, Reason.EARLY_EXIT):
            with suppress(KubeError):
                tail = kube.log(task.planned.namespace, found.pod, container=found.container, tailLines="15")
                note(f"the engine's log ends:\n{tail}")
        task.result = found
        _clean(task)


def _step(task: _Task, clock: float) -> Progress:
    """A refusal by the API server ends only this server's pre-warm, and a short outage ends none."""
    try:
        found, task.failing_since = task.work.step(), None
    except KubeError as error:
        if error.is_outage and not task.shown:
            raise
        task.failing_since = clock if task.failing_since is None else task.failing_since
        may_pass = error.is_outage and clock < task.failing_since + _OUTAGE_SECONDS
        return Progress(Stage.WAITING if may_pass else Stage.FAILED, str(error))
    return found


def _clean(task: _Task) -> None:
    with suppress(KubeError):  # The controller then deletes them.
        task.work.clean()
