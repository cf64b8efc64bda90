"""Says how far the Jobs of a server's copy have come. Pure functions."""

from dataclasses import dataclass, replace
from enum import Enum

from msgspec import Struct

from warmstart.model import keys
from warmstart.model.messages import PublishReport
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules import blame
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, dig, unix_time

_IN_THE_STORE = (Publication.PUBLISHED, Publication.EXISTS)
# How long some pods of a group may hold their nodes while others have none. An autoscaler needs minutes.
_PARTLY_SCHEDULED_SECONDS = 300
# After one pod of a group has ended, how long all get to report why.
_REPORT_SECONDS = 20


class Expected(Struct, frozen=True):
    """The Candidate that a Job is to try. Without a generation, any cache of the key will do."""

    key: str
    generation: str = ""


class Stage(Enum):
    """How far a Job has come."""

    WAITING = "waiting"
    UNSCHEDULABLE = "unschedulable"
    # There is a Candidate now, which another Job must try.
    BUILT = "built"
    # A group has failed on a cache or lost a pod, and must start again.
    RETRY = "retry"
    PROVEN = "proven"
    FAILED = "failed"
    # No Job was made. The message is a clause that says why.
    REFUSED = "refused"


@dataclass(frozen=True)
class Progress:
    """A Job's stage, with a message for the user."""

    stage: Stage
    message: str
    key: str = ""
    pod: str = ""
    container: str = ""
    # The reason and the time of the pod's latest start.
    reason: Reason | None = None
    at: float = 0.0
    # For a group: each pod's progress, and for how long some have held their nodes while others have none.
    members: tuple["Progress", ...] = ()
    partly_scheduled_seconds: float = 0.0

    @property
    def is_pending(self) -> bool:
        return self.stage in (Stage.WAITING, Stage.UNSCHEDULABLE)


def of_round(jobs: list[Json], candidates: list[Json], now: float) -> Progress:
    """Returns the progress of the Jobs that were made together. `candidates` includes their pods."""
    newest = [_newest_pod(job, candidates) for job in jobs]
    members = tuple(
        _of_pod(pod, start_status.read(job, names.CANDIDATE, Expected))
        if pod
        else Progress(Stage.WAITING, "Waiting for the Job's pod")
        for job, pod in zip(jobs, newest, strict=True)
    )
    failures = [each for job in jobs if (each := pods.condition(job, "Failed")).get("status") == "True"]
    if (size := start_status.read(jobs[0], names.SIZE, int)) is None:
        return _job_failed(failures[0]) if failures and members[0].is_pending else members[0]
    held = [unix_time(at) for pod in newest if (at := _scheduled_at(pod))]
    partly = max(now - min(held), 0.0) if 0 < len(held) < size else 0.0
    awaited = [each for job, each in zip(jobs, members, strict=True) if not _has_no_engine(job, each, job is jobs[0])]
    others = [each for each in members if each.reason is Reason.EARLY_EXIT]
    found = _after_failure([*awaited, *others] or list(members), failures, now) or _slowest(awaited or list(members))
    if partly > _PARTLY_SCHEDULED_SECONDS and found.is_pending and not failures:
        found = Progress(Stage.FAILED, f"Only {len(held)} of {size} pods got a node, so they give way. {found.message}")
    elif len(jobs) < size and found.stage in (Stage.BUILT, Stage.PROVEN):
        found = Progress(Stage.WAITING, "Waiting for the other Jobs")
    return replace(found, members=members, partly_scheduled_seconds=partly)


def _has_no_engine(job: Json, found: Progress, is_leader: bool) -> bool:
    """Whether its pod is not annotated, or is a leader that runs no worker, as Ray's head with no GPU."""
    template = job["spec"]["template"]
    is_idle = (
        is_leader and found.reason is Reason.HOOK_NEVER_RAN and not pods.has_accelerator(pods.any_engine(template))
    )
    return is_idle or names.CACHE not in pods.annotations(template)


def _after_failure(members: list[Progress], failures: list[Json], now: float) -> Progress | None:
    """When one pod fails its peers do too, so a cache that may be the cause goes before all other reasons."""
    if warm := [each for each in members if each.reason in blame.WARM_FAILURES]:
        return replace(warm[0], stage=Stage.RETRY)
    if failed := [each for each in members if each.stage is Stage.FAILED]:
        first = min(failed, key=lambda each: each.at)
        return first if now > first.at + _REPORT_SECONDS else replace(first, stage=Stage.WAITING)
    if not failures:
        return None
    if failures[0].get("reason") == "DeadlineExceeded":
        return _job_failed(failures[0])
    has_waited = now > unix_time(failures[0]["lastTransitionTime"]) + _REPORT_SECONDS
    return Progress(Stage.RETRY if has_waited else Stage.WAITING, "A pod has ended, so all must start again")


def _slowest(members: list[Progress]) -> Progress:
    order = [Stage.UNSCHEDULABLE, Stage.WAITING, Stage.BUILT, Stage.PROVEN]
    return min(members, key=lambda each: order.index(each.stage))


def _job_failed(condition: Json) -> Progress:
    return Progress(Stage.FAILED, f"The Job failed: {condition.get('message')}")


def _newest_pod(job: Json, candidates: list[Json]) -> Json:
    uid = job["metadata"]["uid"]
    own = [pod for pod in candidates if pods.labels(pod).get("batch.kubernetes.io/controller-uid") == uid]
    return max(own, key=lambda pod: pod["metadata"]["creationTimestamp"], default={})


def _scheduled_at(pod: Json) -> str:
    scheduled = pods.condition(pod, "PodScheduled")
    return scheduled.get("lastTransitionTime") or "" if scheduled.get("status") == "True" else ""


def _of_pod(pod: Json, expected: Expected | None) -> Progress:
    start, container = start_status.read(pod, names.START, StartSummary), pods.engine(pod).get("name", "")
    name = pod["metadata"]["name"]
    if start is None and (ended := _first_to_fail(pod)):
        at, container, code = ended
        message = f"The container {container} ended with code {code} before the engine reported a start."
        return Progress(Stage.FAILED, message, "", name, container, Reason.EARLY_EXIT, unix_time(at))
    if start is None:
        return Progress(*_before_start(pod, pods.container_status(pod, container)), pod=name, container=container)
    return Progress(*_of_start(pod, start, expected), start.key, name, container, start.reason, start.at)


def _first_to_fail(pod: Json) -> tuple[str, str, int] | None:
    """Returns the time, the container and the exit code by which a pod has failed. A preempted pod has none."""
    if dig(pod, "status", "phase") != "Failed" or pods.is_leaving(pod):
        return None
    statuses = [
        each for kind in ("initContainerStatuses", "containerStatuses") for each in pod["status"].get(kind) or []
    ]
    ends = [(dig(each, "state", "terminated") or {}, each["name"]) for each in statuses if each["name"] != names.AGENT]
    failed = [
        (end["finishedAt"], name, end["exitCode"])
        for end, name in ends
        if end.get("exitCode") and end.get("finishedAt")
    ]
    return min(failed, default=None)


def _before_start(pod: Json, engine: Json) -> tuple[Stage, str]:
    if names.CACHE in pods.annotations(pod) and (skip := start_status.skip_of(pod)):
        return Stage.FAILED, f"{skip.reason}: {skip.message}"
    scheduled = pods.condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        return Stage.UNSCHEDULABLE, f"No GPU is free, or no node fits: {scheduled.get('message')}"
    if phase := start_status.phase_of(pod):
        return Stage.WAITING, f"The engine is {phase[0]}"
    waiting = [
        dig(each, "state", "waiting") or {} for each in (*(dig(pod, "status", "initContainerStatuses") or []), engine)
    ]
    # The kubelet's message may quote the container's command or environment, so only its reason is passed on.
    trouble = next((each.get("reason") for each in waiting if each.get("message")), None)
    where = f"`kubectl describe pod {pod['metadata']['name']}` says why"
    return Stage.WAITING, f"The pod is starting: {trouble}; {where}" if trouble else "The pod is starting"


def _of_start(pod: Json, start: StartSummary, expected: Expected | None) -> tuple[Stage, str]:
    message = f"{start.outcome} ({start.reason}): {start.message}"
    if start.reason in blame.WARM_FAILURES or start.reason is Reason.INTERRUPTED:
        return Stage.WAITING, message
    is_warm = start.outcome in (Outcome.HIT, Outcome.PARTIAL) or start.reason is Reason.TRIAL_PASSED
    # A pre-warm Job that misses on another key may go on to build that one.
    if expected and start.key not in ("", expected.key) and (is_warm or expected.generation):
        got, wanted = start.key[: keys.SHORT], expected.key[: keys.SHORT]
        return Stage.FAILED, (
            f"The Job's engine had another key, so the Candidate of {wanted} is still untried. "
            f"Run `warmstart explain {got} {wanted}` to see what differs."
        )
    if is_warm and expected and (start.key != expected.key or expected.generation not in ("", start.generation)):
        return Stage.FAILED, f"The Job loaded another generation of {start.key[: keys.SHORT]}, and not the Candidate."
    if is_warm:
        return Stage.PROVEN, message
    if start.outcome is not Outcome.MISS:
        return Stage.FAILED, message
    published = start_status.read(pod, names.PUBLISHED, PublishReport)
    if published is None or published.start != start.start or published.result is Publication.LEASE_HELD:
        return Stage.WAITING, f"{message} Publishing."
    if published.result in _IN_THE_STORE:
        return Stage.BUILT, "The cache is published, and awaits its trial"
    return Stage.FAILED, f"{message} Nothing was published: {published.result} {published.detail}".rstrip()
