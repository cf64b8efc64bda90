"""Writes the start status of pods that cannot report one: those with no agent, and those whose agent is silent."""

import asyncio
import time
from typing import NamedTuple

from cachetools import TTLCache

from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome
from warmstart_operator.api import names
from warmstart_operator.controller.index import Index, Pod, WorkloadRef
from warmstart_operator.kube import start_status
from warmstart_operator.kube.client import Kube

# A report that met an outage of the API server comes again within this time of its end.
_RESEND_SECONDS = 12


class PodRef(NamedTuple):
    """A pod, and the workload under which it is indexed."""

    ref: WorkloadRef
    name: str

    def __str__(self) -> str:
        return f"{self.ref.namespace}/{self.name}"


def status_for(pod: Pod, now: float) -> StartSummary | None:
    if pod.skip and not pod.outcome:
        return StartSummary(Outcome.SKIPPED, pod.skip.reason, pod.skip.message, at=now)
    if pod.deadline and now >= pod.deadline.at:
        reason = pod.deadline.reason
        return StartSummary(Outcome.SKIPPED, reason, reason.sentence(pod.deadline.evidence), at=now)
    return None


class PodStatus:
    """Reconciles the start status of one pod."""

    def __init__(self, kube: Kube, index: Index) -> None:
        self._kube = kube
        self._index = index
        # When the API server first confirmed that a pod's report was overdue, by the pod's UID.
        self._overdue_since: TTLCache[str, float] = TTLCache(100_000, 10 * _RESEND_SECONDS)

    async def reconcile(self, key: PodRef) -> float | None:
        pod = next((p for p in reversed(self._index.pods(key.ref)) if p.subject.name == key.name), None)
        if pod is None or status_for(pod, time.time()) is None:
            return pod.deadline.at - time.time() if pod and pod.deadline else None
        # It is taken out meanwhile, so that a failed request starts the wait over.
        subject, since = pod.subject, self._overdue_since.pop(pod.subject.uid, 0.0)
        body = await asyncio.to_thread(self._kube.get, "pods", subject.namespace, subject.name)
        if body is None or (status := status_for(Pod.of(body), now := time.time())) is None:
            return None
        if pod.deadline and now < (since := since or now) + _RESEND_SECONDS:
            self._overdue_since[subject.uid] = since
            return since + _RESEND_SECONDS - now
        version = body["metadata"]["resourceVersion"]
        await asyncio.to_thread(start_status.annotate, self._kube, subject, names.START, status, version)
        await asyncio.to_thread(start_status.emit_start, self._kube, subject, status)
        return None
