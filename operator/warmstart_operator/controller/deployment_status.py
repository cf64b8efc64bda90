"""Sets each annotated Deployment's Warm condition, and counts the pods of any workload that were not injected."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from warmstart.reasons import Outcome, Reason
from warmstart_operator.api import names
from warmstart_operator.controller import conditions
from warmstart_operator.controller.conditions import ConditionUpdate
from warmstart_operator.controller.index import Deployment, Index, Pod, WorkloadRef
from warmstart_operator.kube.client import Kube
from warmstart_operator.metrics.collectors import ControllerMetrics

_WARM = (Outcome.HIT, Outcome.TRIAL, Outcome.PARTIAL)
# A Deployment's count of pods and the pods themselves arrive by different watches, so they may differ for a moment.
_SETTLE_SECONDS = 10
_MISPLACED = (
    f"The annotation {names.CACHE} is on the Deployment, where it does nothing. "
    "Move it to spec.template.metadata.annotations."
)


def summarize(deployment: Deployment, pods: Sequence[Pod], missed: int) -> ConditionUpdate | None:
    """`missed` is the number of its pods that the webhook never saw."""
    if deployment.misplaced:
        return ConditionUpdate("False", "AnnotationMisplaced", _MISPLACED, warning=True)
    if not deployment.annotated:
        return None
    uninjected = _uninjected(pods, missed)
    started = [pod for pod in pods if pod.outcome and not pod.skip]
    cold = Counter(pod.reason for pod in started if pod.reason and pod.outcome not in _WARM)
    starting = sum(not pod.outcome and not pod.skip for pod in pods)
    parts = [f"{len(started) - cold.total()} warm", f"{cold.total()} cold{_listed(cold)}"]
    parts += [f"{starting} starting"] * bool(starting)
    parts += [f"{uninjected.total()} not injected{_listed(uninjected)}"] * bool(uninjected)
    message = f"Pods: {', '.join(parts)}."
    if uninjected:
        why = min((pod.skip.message for pod in pods if pod.skip), default=Reason.WEBHOOK_MISSED.sentence())
        warning = set(uninjected) != {Reason.MODE_OFF}
        return ConditionUpdate("False", "PodsNotInjected", f"{message} {why}", warning)
    if starting or not started:
        return ConditionUpdate("Unknown", "PodsStarting" if starting else "NoPods", message)
    return ConditionUpdate("False", "PodsCold", message) if cold else ConditionUpdate("True", "PodsWarm", message)


class DeploymentStatus:
    """Reconciles one workload's Warm condition and its metric of uninjected pods."""

    def __init__(self, kube: Kube, index: Index, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._index = index
        self._metrics = metrics
        self._missing_since: dict[WorkloadRef, float] = {}
        self._uninjected: dict[WorkloadRef, Counter[Reason]] = {}

    async def reconcile(self, ref: WorkloadRef) -> float | None:
        deployment, pods = self._index.deployment(ref), self._index.serving_pods(ref)
        missed = max(deployment.replicas - len(pods), 0) if deployment and deployment.annotated else 0
        if not missed:
            self._missing_since.pop(ref, None)
        elif (wait := self._missing_since.setdefault(ref, time.monotonic()) + _SETTLE_SECONDS - time.monotonic()) > 0:
            return wait
        self._count(ref, _uninjected(pods, missed))
        if deployment:
            update = summarize(deployment, pods, missed)
            await asyncio.to_thread(conditions.write, self._kube, deployment, names.WARM_CONDITION, update)
        return None

    def _count(self, ref: WorkloadRef, counts: Counter[Reason]) -> None:
        if counts != self._uninjected.get(ref, Counter()):
            self._uninjected = {each: found for each, found in (self._uninjected | {ref: counts}).items() if found}
            self._metrics.set_uninjected(
                {(*each, reason): count for each, found in self._uninjected.items() for reason, count in found.items()}
            )


def _uninjected(pods: Sequence[Pod], missed: int) -> Counter[Reason]:
    return Counter([*(pod.skip.reason for pod in pods if pod.skip), *[Reason.WEBHOOK_MISSED] * missed])


def _listed(counts: Counter[Reason]) -> str:
    return f" ({', '.join(sorted(counts))})" if counts else ""
