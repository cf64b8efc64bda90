"""Records how a start went, in an annotation of its pod and in an event. Users, the controller and the CLI read it."""

from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from warmstart.model.messages import Activity, PublishReport
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome, Publication, Reason
from warmstart_operator.api import names
from warmstart_operator.kube import events, pods
from warmstart_operator.kube.client import Json, Kube, dig, unix_time
from warmstart_operator.kube.events import EventTarget

T = TypeVar("T")
# These are worth no warning.
_ROUTINE_REASONS = {
    *(Reason.VALIDATED, Reason.TRIAL_PASSED, Reason.COMPILED_MORE, Reason.NO_ENTRY, Reason.AWAITING_TRIAL),
    *(Reason.INTERRUPTED, Reason.MODE_OFF, Reason.OBSERVE_ONLY, Reason.OWN_CACHE),
}
_ROUTINE_RESULTS = {Publication.EXISTS, Publication.LEASE_HELD, Publication.READ_ONLY, Publication.GENERATION_LIMIT}


class Skip(NamedTuple):
    """Why a pod was not injected."""

    reason: Reason
    message: str


def read(annotated: Json, name: str, kind: type[T]) -> T | None:
    """Decodes an annotation. Anyone who may edit the object can change it, so a malformed one reads as absent."""
    try:
        return msgspec.json.decode(dig(annotated, "metadata", "annotations", name) or "null", type=kind)
    except (ValueError, RecursionError):
        return None


def key_of(pod: Json) -> str:
    """Returns the key of the pod's latest start, or an empty string."""
    reported = read(pod, names.START, StartSummary) or read(pod, names.PUBLISHED, PublishReport)
    return reported.key[:64] if reported else ""


def phase_of(pod: Json) -> tuple[str, float] | None:
    """Returns what a running engine that has yet to report its start is doing, and since when."""
    began = dig(pods.container_status(pod, pods.engine(pod).get("name")), "state", "running", "startedAt")
    start, activity = read(pod, names.START, StartSummary), read(pod, names.ACTIVITY, Activity)
    if not began or (start and start.at >= unix_time(began) and start.outcome is not Outcome.FAILED):
        return None
    is_current = activity and activity.since >= unix_time(began) and not (start and start.start == activity.start)
    return (activity.doing, activity.since) if activity and is_current else ("importing", unix_time(began))


def skip_of(pod: Json) -> Skip | None:
    """Returns why the pod has no agent, or None if it has one."""
    if pods.labels(pod).get(names.INJECTED) == "true":
        return None
    annotations = pods.annotations(pod)
    named = annotations.get(names.SKIP_REASON, "")
    reason = Reason(named) if named in list(Reason) else Reason.WEBHOOK_MISSED
    return Skip(reason, annotations.get(names.SKIPPED, "")[:1000].removeprefix(f"{reason}: ") or reason.sentence())


def emit_start(kube: Kube, pod: EventTarget, status: StartSummary) -> bool:
    """Writes the event. Returns False if this start already has one."""
    message = f"{status.outcome} ({status.reason}): {status.message}"
    message += f" {status.timings.summary(status.cold)}" if status.timings else ""
    notes = {names.START: msgspec.json.encode(status).decode()}
    identity, reason = status.start or status.reason, f"Warmstart{status.outcome.title()}"
    return events.emit(kube, pod, identity, reason, message, warning=status.reason not in _ROUTINE_REASONS, notes=notes)


def emit_publication(kube: Kube, pod: EventTarget, report: PublishReport) -> bool:
    """Writes an event, unless the result is routine. Returns False if this report already has one."""
    if report.result in _ROUTINE_RESULTS:
        return True
    done = report.result is Publication.PUBLISHED
    message = ": ".join(filter(None, (report.result, report.detail)))
    reason = "WarmstartPublished" if done else "WarmstartNotPublished"
    return events.emit(kube, pod, f"{report.start} {message}", reason, message, warning=not done)


def annotate(kube: Kube, pod: EventTarget, name: str, value: Struct | int, version: str = "") -> None:
    """Patches the status subresource, so that the operator needs no right to change what a pod runs.

    With a resourceVersion, it fails if the pod has changed since.
    """
    metadata = {"uid": pod.uid, "annotations": {name: msgspec.json.encode(value).decode()}}
    metadata |= {"resourceVersion": version} if version else {}
    kube.patch("pods/status", pod.namespace, pod.name, {"metadata": metadata})
