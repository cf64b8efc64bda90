"""Pauses injection where pods cannot pull or run the agent's image, and replaces those pods, since they never start."""

import asyncio
import time

from warmstart_operator.controller.index import Index, Pod
from warmstart_operator.injection import pauses
from warmstart_operator.injection.pauses import PAUSE_SECONDS, Pauses
from warmstart_operator.kube import events, pods
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings

_RENEW_SECONDS = 60
# Time for the kubelet to try again, and for the gateways to learn of the pause.
_REPLACE_SECONDS = 20
_REPLACING = {("apps/v1", kind) for kind in ("ReplicaSet", "StatefulSet", "DaemonSet")}


class StuckAgents:
    """Reconciles the pauses with the pods that are held in Init by their agent."""

    def __init__(self, kube: Kube, settings: Settings, index: Index, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._settings = settings
        self._index = index
        self._metrics = metrics
        # The UIDs of pods whose agent got stuck and has not started since, each with when that was first seen.
        self._stuck: dict[str, float] = {}

    def concerns(self, pod: Pod) -> bool:
        return pod.agent_is_stuck or pod.subject.uid in self._stuck

    async def reconcile(self, source: str) -> float | None:
        """A pause ends when a stuck agent starts, when `source` changes, or PAUSE_SECONDS after a failure."""
        stored = await asyncio.to_thread(pauses.load, self._kube, self._settings)
        now, every_pod = time.time(), self._index.all_pods()
        until = stored.active(source, now)
        resumed_at = stored.resumed_at if stored.image in ("", source) else now
        for pod in every_pod:
            if pod.subject.uid in self._stuck and pod.agent_has_started:
                until.pop(pod.subject.namespace, None)
        stuck = [
            pod
            for pod in every_pod
            if self.concerns(pod) and pod.is_active and not pod.agent_has_started
            if pod.agent_image == self._settings.agent_image
        ]
        self._stuck = {pod.subject.uid: self._stuck.get(pod.subject.uid, now) for pod in stuck}
        for pod in stuck:
            is_due = until.get(pod.subject.namespace, 0) < now + PAUSE_SECONDS - _RENEW_SECONDS
            if is_due and pod.created_at >= int(resumed_at):
                until[pod.subject.namespace] = now + PAUSE_SECONDS
        if (until, resumed_at) != (stored.active(source, now), stored.resumed_at):
            await asyncio.to_thread(pauses.save, self._kube, self._settings, Pauses(source, until, resumed_at))
        self._metrics.set_injection_paused(bool(until))
        waits = [_RENEW_SECONDS, min(until.values()) - now] if until else []
        for pod in stuck:
            if (wait := self._stuck[pod.subject.uid] + _REPLACE_SECONDS - now) > 0:
                waits.append(wait)
            elif pod.agent_is_stuck:
                await asyncio.to_thread(self._replace, pod)
        return min(waits, default=None)

    def _replace(self, pod: Pod) -> None:
        """Evicts it if its controller will make another. That one has no agent while injection is paused."""
        subject, fault = (
            pod.subject,
            f"The agent's image {pod.agent_image} cannot be pulled, or does not run on this node",
        )
        body = self._kube.get("pods", subject.namespace, subject.name)
        if body is None or body["metadata"]["uid"] != subject.uid or not pods.agent_is_stuck(body):
            return
        if self._will_be_replaced(subject.namespace, pods.controller(body)):
            message = f"{fault}, so this pod is replaced."
            self._kube.evict(body)
            events.emit(self._kube, subject, "replaced", "WarmstartReplaced", message, warning=True)
        else:
            message = f"{fault}, and nothing is sure to replace this pod. A new one starts with no agent."
            events.emit(self._kube, subject, "stuck", "WarmstartStuck", message, warning=True)

    def _will_be_replaced(self, namespace: str, owner: Json) -> bool:
        """Whether the owner will make another pod. An evicted pod counts as one of its Job's failures."""
        if (kind := (owner.get("apiVersion"), owner.get("kind"))) != ("batch/v1", "Job"):
            return kind in _REPLACING
        job = self._kube.get("jobs", namespace, owner["name"]) or {}
        spec, status = job.get("spec", {}), job.get("status", {})
        if not job or spec.get("podFailurePolicy") or "backoffLimitPerIndex" in spec:
            return False
        return bool(status.get("failed", 0) + max(status.get("active", 0), 1) <= spec.get("backoffLimit", 0))
