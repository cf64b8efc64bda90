"""The one place that writes to a Deployment. It touches only warmstart's own conditions, in the status."""

import time
from typing import NamedTuple

from warmstart_operator.controller.fleet import Deployment
from warmstart_operator.kube import events
from warmstart_operator.kube.client import STRATEGIC, Json, Kube, timestamp


class ConditionUpdate(NamedTuple):
    """A condition to set on a Deployment, and whether it is worth a warning event."""

    status: str
    reason: str
    message: str
    warning: bool = False


def condition(kind: str, verdict: ConditionUpdate, before: Json) -> Json:
    since = before.get("lastTransitionTime") if before.get("status") == verdict.status else None
    fields = {"type": kind, "status": verdict.status, "reason": verdict.reason, "message": verdict.message}
    return {**fields, "lastTransitionTime": since or timestamp(time.time())}


def write(kube: Kube, deployment: Deployment, kind: str, verdict: ConditionUpdate | None) -> None:
    """None removes the condition."""
    subject, before = deployment.subject, deployment.conditions.get(kind, {})
    wanted = condition(kind, verdict, before) if verdict else {}
    if wanted.items() <= before.items() and bool(wanted) == bool(before):
        return
    change = {"status": {"conditions": [wanted or {"type": kind, "$patch": "delete"}]}}
    kube.patch("deployments/status", subject.namespace, subject.name, change, STRATEGIC)
    if verdict and verdict.status != "Unknown":
        events.emit(
            kube, subject, verdict.message, f"Warmstart{verdict.reason}", verdict.message, warning=verdict.warning
        )
    elif verdict and verdict.warning:
        events.emit(kube, subject, verdict.reason, f"Warmstart{verdict.reason}", verdict.message, warning=True)
