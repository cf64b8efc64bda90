"""Where each pod of a workload is: its outcome or present phase, and what became of its publish."""

from typing import Any

from warmstart.model.messages import PublishReport
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome
from warmstart_cli.targets import pending_status
from warmstart_cli.targets.base import PodState
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import unix_time


def of(pod: dict[str, Any]) -> PodState:
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    start, phase = start_status.read(pod, names.START, StartSummary), start_status.phase_of(pod)
    published = start_status.read(pod, names.PUBLISHED, PublishReport)
    # A restarted container's last report is of its earlier start, and only a failure is still news.
    if start and (not phase or start.outcome is Outcome.FAILED or not start.start):
        own = published if published and published.start == start.start else None
        return PodState(
            name, namespace, phase[0] if phase and start.start else "", start.at, start=start, published=own
        )
    found, since = pending_status.of(pod), unix_time(pod["metadata"]["creationTimestamp"])
    if isinstance(found, StartSummary):
        return PodState(name, namespace, "", since, start=found)
    if phase:
        return PodState(name, namespace, *phase, detail=found)
    waiting = "not annotated" if names.CACHE not in pods.annotations(pod) else "starting"
    return PodState(name, namespace, waiting if pod["spec"].get("nodeName") else "unscheduled", since, detail=found)
