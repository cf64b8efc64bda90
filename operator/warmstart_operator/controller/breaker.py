"""Pauses injection where pods cannot pull the agent's image, since such pods never start."""

import time

from warmstart_operator.controller.fleet import Fleet
from warmstart_operator.injection import pauses
from warmstart_operator.injection.pauses import PAUSE_SECONDS, Pauses
from warmstart_operator.kube.client import Kube
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings


class Breaker:
    """Watches for pods that cannot pull the agent's image, and sets and lifts the pauses."""

    def __init__(self, kube: Kube, settings: Settings, fleet: Fleet, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._settings = settings
        self._fleet = fleet
        self._metrics = metrics
        self._stuck: set[str] = set()

    def tick(self) -> None:
        """A pause ends when a stuck pod gets its image, when the image is changed, or a while after the last one."""
        image, now, pods = self._settings.agent_image, time.time(), self._fleet.pods()
        before = pauses.load(self._kube, self._settings).active(image, now)
        until = dict(before)
        for pod in pods:
            if pod.subject.uid in self._stuck and pod.has_pulled:
                until.pop(pod.subject.namespace, None)
        stuck = [pod for pod in pods if pod.cannot_pull and pod.is_active and pod.agent_image == image]
        for pod in stuck:
            if until.get(pod.subject.namespace, 0) < now + PAUSE_SECONDS - 60:
                until[pod.subject.namespace] = now + PAUSE_SECONDS
        if until != before:
            pauses.save(self._kube, self._settings, Pauses(image, until))
        waiting = {pod.subject.uid for pod in pods if not pod.has_pulled}
        self._stuck = {pod.subject.uid for pod in stuck} | (self._stuck & waiting)
        self._metrics.set_injection_paused(bool(until))
