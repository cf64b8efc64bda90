"""Sets the Warm condition of Deployments and StatefulSets, and counts any workload's pods that report no start."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from warmstart.reasons import Outcome, Reason
from warmstart_operator.api import names
from warmstart_operator.controller import conditions, held_quota, report_deadline
from warmstart_operator.controller.conditions import ConditionUpdate
from warmstart_operator.controller.index import Index, Pod, Workload, WorkloadRef
from warmstart_operator.kube.client import Kube
from warmstart_operator.metrics.collectors import ControllerMetrics

_WARM = (Outcome.HIT, Outcome.TRIAL, Outcome.PARTIAL)
# A workload's count of pods and the pods themselves arrive by different watches, so they may differ for a moment.
_SETTLE_SECONDS = 10
# Quotas are not watched, so they are read again while a workload lacks pods.
_QUOTA_SECONDS = 30
_MISPLACED = (
    f"The annotation {names.CACHE} is on the {{}}, where it does nothing. "
    "Move it to spec.template.metadata.annotations."
)


def summarize(workload: Workload, pods: Sequence[Pod], missed: int) -> ConditionUpdate | None:
    """Returns the workload's Warm condition. `missed` is the number of its pods that the webhook never saw."""
    if workload.misplaced:
        return ConditionUpdate("False", "AnnotationMisplaced", _MISPLACED.format(workload.subject.kind), warning=True)
    if not workload.annotated:
        return None
    uninjected = _uninjected(pods, missed)
    started = [pod for pod in pods if pod.outcome and not pod.skip]
    cold = Counter(pod.reason for pod in started if pod.reason and pod.outcome not in _WARM)
    starting = sum(not pod.outcome and not pod.skip for pod in pods)
    parts = [f"{len(started) - cold.total()} warm", f"{cold.total()} cold{_listed(cold)}"]
    parts += [f"{starting} starting"] * bool(starting)
    parts += [f"{uninjected.total()} not injected{_listed(uninjected)}"] * bool(uninjected)
    message = f"Pods: {', '.join(parts)}."
    if stuck := sum(pod.cannot_publish for pod in pods):
        message += f" {stuck} could not publish; `kubectl warmstart explain {workload.ref.workload.lower()}` says why."
    if uninjected:
        why = min((pod.skip.message for pod in pods if pod.skip), default=Reason.WEBHOOK_MISSED.sentence())
        warning = set(uninjected) != {Reason.MODE_OFF}
        return ConditionUpdate("False", "PodsNotInjected", f"{message} {why}", warning)
    if starting or not started:
        return ConditionUpdate("Unknown", "PodsStarting" if starting else "NoPods", message)
    return ConditionUpdate("False", "PodsCold", message) if cold else ConditionUpdate("True", "PodsWarm", message)


class WorkloadStatus:
    """Reconciles one workload's Warm condition and its gauges."""

    def __init__(self, kube: Kube, index: Index, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._index = index
        self._missing_since: dict[WorkloadRef, float] = {}
        self._uninjected = _Counts(metrics.set_uninjected)
        self._silent = _Counts(metrics.set_silent)

    async def reconcile(self, ref: WorkloadRef) -> float | None:
        workload, pods = self._index.workload(ref), self._index.serving_pods(ref)
        # A StatefulSet, unlike a Deployment, also counts its pods that are terminating.
        is_stateful = workload and workload.subject.kind == "StatefulSet"
        seen = [pod for pod in self._index.pods(ref) if not pod.job] if is_stateful else pods
        missed = max(workload.replicas - len(seen), 0) if workload and workload.annotated else 0
        if not missed:
            self._missing_since.pop(ref, None)
        elif (wait := self._missing_since.setdefault(ref, time.monotonic()) + _SETTLE_SECONDS - time.monotonic()) > 0:
            return wait
        self._uninjected.set(ref, _uninjected(pods, missed))
        self._silent.set(
            ref, Counter(pod.reason for pod in pods if pod.reason and pod.reason in report_deadline.REASONS)
        )
        if workload is None:
            return None
        update, is_short = summarize(workload, pods, missed), workload.annotated and workload.lacks_pods
        place = ref.namespace, workload.resource, workload.subject.name
        if is_short and (why := await asyncio.to_thread(held_quota.explain, self._kube, *place)):
            update = ConditionUpdate("False", "AgentsHoldQuota", why, warning=True)
        await asyncio.to_thread(conditions.write, self._kube, workload, names.WARM_CONDITION, update)
        return _QUOTA_SECONDS if is_short else None


class _Counts:
    """One gauge of pods, by workload and reason."""

    def __init__(self, publish: Callable[[Mapping[tuple[str, str, str], int]], None]) -> None:
        self._publish = publish
        self._counts: dict[WorkloadRef, Counter[Reason]] = {}

    def set(self, ref: WorkloadRef, counts: Counter[Reason]) -> None:
        if counts != self._counts.get(ref, Counter()):
            self._counts = {each: found for each, found in (self._counts | {ref: counts}).items() if found}
            self._publish(
                {(*each, reason): count for each, found in self._counts.items() for reason, count in found.items()}
            )


def _uninjected(pods: Sequence[Pod], missed: int) -> Counter[Reason]:
    return Counter([*(pod.skip.reason for pod in pods if pod.skip), *[Reason.WEBHOOK_MISSED] * missed])


def _listed(counts: Counter[Reason]) -> str:
    return f" ({', '.join(sorted(counts))})" if counts else ""
