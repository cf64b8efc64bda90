"""Writes the start status of pods that cannot report one: those with no agent, and those whose agent is silent."""

import asyncio
import time
from typing import NamedTuple

from warmstart.reasons import Outcome
from warmstart_operator.api import names
from warmstart_operator.controller.index import Index, Pod, WorkloadRef
from warmstart_operator.kube import start_status
from warmstart_operator.kube.client import Kube
from warmstart_operator.kube.start_status import StartStatus


class PodRef(NamedTuple):
    """A pod, and the workload under which it is indexed."""

    ref: WorkloadRef
    name: str

    def __str__(self) -> str:
        return f"{self.ref.namespace}/{self.name}"


def status_for(pod: Pod, now: float) -> StartStatus | None:
    if pod.skip and not pod.outcome:
        return StartStatus(Outcome.SKIPPED, pod.skip.reason, pod.skip.message, at=now)
    if pod.deadline and now >= pod.deadline.at:
        reason = pod.deadline.reason
        return StartStatus(Outcome.SKIPPED, reason, reason.sentence(pod.deadline.evidence), at=now)
    return None


class PodStatus:
    """Reconciles the start status of one pod."""

    def __init__(self, kube: Kube, index: Index) -> None:
        self._kube = kube
        self._index = index

    async def reconcile(self, key: PodRef) -> float | None:
        pod, now = (
            next((p for p in reversed(self._index.pods(key.ref)) if p.subject.name == key.name), None),
            time.time(),
        )
        if pod and (status := status_for(pod, now)):
            await asyncio.to_thread(start_status.emit_start, self._kube, pod.subject, status)
            await asyncio.to_thread(start_status.annotate, self._kube, pod.subject, names.START, status)
        elif pod and pod.deadline:
            return pod.deadline.at - now
        return None
