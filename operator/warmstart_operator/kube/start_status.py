"""How a start went, as left on its pod and in an event for people, the controller and the CLI."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from warmstart.model.keys import Difference
from warmstart.model.messages import PublishReport
from warmstart.reasons import Outcome, Publication, Reason
from warmstart_operator.api import names
from warmstart_operator.kube import events
from warmstart_operator.kube.client import Json, Kube, dig
from warmstart_operator.kube.events import EventTarget

T = TypeVar("T")
_ORDINARY = {
    *(Reason.VALIDATED, Reason.TRIAL_PASSED, Reason.COMPILED_MORE, Reason.NO_ENTRY, Reason.AWAITING_TRIAL),
    *(Reason.INTERRUPTED, Reason.MODE_OFF, Reason.OBSERVE_ONLY),
}
_UNREMARKABLE = {Publication.EXISTS, Publication.LEASE_HELD, Publication.READ_ONLY, Publication.GENERATION_LIMIT}


class StartStatus(Struct, frozen=True, omit_defaults=True):
    """How a pod's latest start went, as its annotation holds it."""

    outcome: Outcome
    reason: Reason
    message: str
    key: str = ""
    start: str = ""
    at: float = 0.0
    differences: list[Difference] = []


def read(annotated: Json, name: str, kind: type[T]) -> T | None:
    """Anyone who may edit the object can change the annotation, so a malformed one reads as absent."""
    try:
        return msgspec.json.decode(dig(annotated, "metadata", "annotations", name) or "null", type=kind)
    except (ValueError, RecursionError):
        return None


def tell(kube: Kube, pod: EventTarget, notice: StartStatus) -> bool:
    """Writes the event. Returns False if this start was told before."""
    message = f"{notice.outcome} ({notice.reason}): {notice.message}"
    notes = {names.START: msgspec.json.encode(notice).decode()}
    identity, reason = notice.start or notice.reason, f"Warmstart{notice.outcome.title()}"
    return events.emit(kube, pod, identity, reason, message, warning=notice.reason not in _ORDINARY, notes=notes)


def tell_publication(kube: Kube, pod: EventTarget, report: PublishReport) -> bool:
    if report.result in _UNREMARKABLE:
        return True
    done = report.result is Publication.PUBLISHED
    message = ": ".join(filter(None, (report.result, report.detail)))
    reason = "WarmstartPublished" if done else "WarmstartNotPublished"
    return events.emit(kube, pod, f"{report.start} {message}", reason, message, warning=not done)


def annotate(kube: Kube, pod: EventTarget, name: str, value: Struct) -> None:
    """Through the status subresource, which cannot change what the pod runs."""
    metadata = {"uid": pod.uid, "annotations": {name: msgspec.json.encode(value).decode()}}
    kube.patch("pods/status", pod.namespace, pod.name, {"metadata": metadata})
