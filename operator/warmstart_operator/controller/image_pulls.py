"""Pauses injection where pods cannot pull the agent's image, since such pods never start."""

import asyncio
import time

from warmstart_operator.controller.index import Index, Pod
from warmstart_operator.injection import pauses
from warmstart_operator.injection.pauses import PAUSE_SECONDS, Pauses
from warmstart_operator.kube.client import Kube
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings

_RENEW_SECONDS = 60


class ImagePulls:
    """Reconciles the pauses with the pods that cannot pull the agent's image."""

    def __init__(self, kube: Kube, settings: Settings, index: Index, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._settings = settings
        self._index = index
        self._metrics = metrics
        # The UIDs of pods that failed to pull the image, and do not have it yet.
        self._stuck: set[str] = set()

    def concerns(self, pod: Pod) -> bool:
        return pod.cannot_pull or pod.subject.uid in self._stuck

    async def reconcile(self, image: str) -> float | None:
        """A pause ends when a stuck pod pulls the image, when the image changes, or PAUSE_SECONDS after a failure."""
        stored = await asyncio.to_thread(pauses.load, self._kube, self._settings)
        now, pods = time.time(), self._index.all_pods()
        until = stored.active(image, now)
        for pod in pods:
            if pod.subject.uid in self._stuck and pod.has_pulled:
                until.pop(pod.subject.namespace, None)
        stuck = [pod for pod in pods if pod.cannot_pull and pod.is_active and pod.agent_image == image]
        for pod in stuck:
            if until.get(pod.subject.namespace, 0) < now + PAUSE_SECONDS - _RENEW_SECONDS:
                until[pod.subject.namespace] = now + PAUSE_SECONDS
        self._stuck |= {pod.subject.uid for pod in stuck}
        if until != stored.active(image, now):
            await asyncio.to_thread(pauses.save, self._kube, self._settings, Pauses(image, until))
        self._stuck &= {pod.subject.uid for pod in pods if not pod.has_pulled}
        self._metrics.set_injection_paused(bool(until))
        return min(_RENEW_SECONDS, min(until.values()) - now) if until else None
