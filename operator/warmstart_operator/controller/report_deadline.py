"""Why an injected pod has reported no start. Pure functions."""

from typing import NamedTuple

from warmstart.model.messages import Activity
from warmstart.model.reports import StartSummary
from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, dig, unix_time

REASONS = (Reason.GATEWAY_UNREACHABLE, Reason.EARLY_EXIT, Reason.HOOK_NEVER_RAN)
# A report is overdue this long after the engine became Ready or ended. Without a probe, Ready says little.
_REPORT_SECONDS = 10
_UNPROBED_REPORT_SECONDS = 1800
# An agent calls the gateway as it starts, and keeps trying.
_CONNECT_SECONDS = 35


class ReportDeadline(NamedTuple):
    """When a pod should have reported its start, and what to say if it has not."""

    at: float
    reason: Reason
    evidence: str


def deadline(pod: Json, start: StartSummary | None) -> ReportDeadline | None:
    connected_at = start_status.read(pod, names.CONNECTED, int)
    if start and not (connected_at and start.reason is Reason.GATEWAY_UNREACHABLE):
        return None
    engine = pods.engine(pod)
    status = pods.container_status(pod, engine.get("name"))
    due = _after_end(status) or _after_ready(pod, engine)
    if connected_at:
        return due and due._replace(at=max(due.at, min(connected_at, 1 << 40) + _REPORT_SECONDS))
    began = dig(status, "state", "running", "startedAt")
    times = [*([due.at] if due else []), *([unix_time(began) + _CONNECT_SECONDS] if began else [])]
    return ReportDeadline(min(times), Reason.GATEWAY_UNREACHABLE, "") if times else None


def _after_end(status: Json) -> ReportDeadline | None:
    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
    if not ended or not ended.get("finishedAt"):
        return None
    reason = Reason.EARLY_EXIT if ended["exitCode"] else Reason.HOOK_NEVER_RAN
    evidence = f"the container {status['name']} ended with code {ended['exitCode']}"
    return ReportDeadline(unix_time(ended["finishedAt"]) + _REPORT_SECONDS, reason, evidence)


def _after_ready(pod: Json, engine: Json) -> ReportDeadline | None:
    ready = pods.condition(pod, "ContainersReady")
    if start_status.read(pod, names.ACTIVITY, Activity):  # The hook runs. A cold start's probe may outlast readiness.
        return None
    if ready.get("status") != "True" or not ready.get("lastTransitionTime"):
        return None
    wait = _REPORT_SECONDS if engine.get("readinessProbe") or engine.get("startupProbe") else _UNPROBED_REPORT_SECONDS
    evidence = "the pod is Ready and has reported no start"
    return ReportDeadline(unix_time(ready["lastTransitionTime"]) + wait, Reason.HOOK_NEVER_RAN, evidence)
