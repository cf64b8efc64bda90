"""Builds conditions, and is the one place that writes to a workload: only warmstart's conditions, in its status."""

import time
from typing import NamedTuple

import msgspec

from warmstart_operator.api.crds import Condition
from warmstart_operator.controller.index import Workload
from warmstart_operator.kube import events
from warmstart_operator.kube.client import STRATEGIC, Json, Kube, timestamp


class ConditionUpdate(NamedTuple):
    """What a condition should say, and whether that is worth a warning event."""

    status: str
    reason: str
    message: str
    warning: bool = False


def condition(kind: str, update: ConditionUpdate, before: Json) -> Condition:
    since = before.get("lastTransitionTime") if before.get("status") == update.status else None
    return Condition(kind, update.status, update.reason, update.message, since or timestamp(time.time()))


def write(kube: Kube, workload: Workload, kind: str, update: ConditionUpdate | None) -> None:
    """Sets a workload's condition. None removes the condition. Makes no request if the condition is as it should be."""
    subject, before = workload.subject, workload.conditions.get(kind, {})
    wanted = msgspec.to_builtins(condition(kind, update, before)) if update else {}
    if wanted.items() <= before.items() and bool(wanted) == bool(before):
        return
    change = {"status": {"conditions": [wanted or {"type": kind, "$patch": "delete"}]}}
    kube.patch(f"{workload.resource}/status", subject.namespace, subject.name, change, STRATEGIC)
    if update and update.status != "Unknown":
        events.emit(kube, subject, update.message, f"Warmstart{update.reason}", update.message, warning=update.warning)
    elif update and update.warning:
        events.emit(kube, subject, update.reason, f"Warmstart{update.reason}", update.message, warning=True)
