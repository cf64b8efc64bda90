"""Sets each annotated Deployment's Warm condition, and annotates pods that sent no report."""

import time
from collections import Counter
from collections.abc import Sequence

from warmstart.reasons import Outcome, Reason
from warmstart_operator.api import names
from warmstart_operator.controller import conditions
from warmstart_operator.controller.conditions import ConditionUpdate
from warmstart_operator.controller.fleet import Deployment, Fleet, Pod
from warmstart_operator.kube import start_status
from warmstart_operator.kube.client import Kube
from warmstart_operator.kube.start_status import StartStatus
from warmstart_operator.loops import surviving
from warmstart_operator.metrics.collectors import ControllerMetrics

_WARM = (Outcome.HIT, Outcome.TRIAL, Outcome.PARTIAL)
# A Deployment's count of pods and the pods themselves arrive by different watches.
_SETTLE_SECONDS = 10
_OR_UNREACHABLE = "(if its agent's log shows one, the gateway is out of reach)"
_MISPLACED = (
    f"The annotation {names.CACHE} is on the Deployment, where it does nothing. "
    "Move it to spec.template.metadata.annotations."
)


def summarize(deployment: Deployment, pods: Sequence[Pod], missed: int) -> ConditionUpdate | None:
    if deployment.misplaced:
        return ConditionUpdate("False", "AnnotationMisplaced", _MISPLACED, warning=True)
    if not deployment.annotated:
        return None
    left_out = _left_out(pods, missed)
    started = [pod for pod in pods if pod.outcome and not pod.skipped]
    cold = Counter(pod.reason for pod in started if pod.outcome not in _WARM)
    starting = sum(not pod.outcome and not pod.skipped for pod in pods)
    parts = [f"{len(started) - cold.total()} warm", f"{cold.total()} cold{_reasons(cold)}"]
    parts += [f"{starting} starting"] * bool(starting)
    parts += [f"{left_out.total()} not injected{_reasons(left_out)}"] * bool(left_out)
    message = f"Pods: {', '.join(parts)}."
    if left_out:
        why = min(
            (pod.skipped.partition(": ")[2] for pod in pods if pod.skipped), default=Reason.WEBHOOK_MISSED.sentence()
        )
        return ConditionUpdate(
            "False", "PodsNotInjected", f"{message} {why}", warning=set(left_out) != {Reason.MODE_OFF}
        )
    if starting or not started:
        return ConditionUpdate("Unknown", "PodsStarting" if starting else "NoPods", message)
    return ConditionUpdate("False", "PodsCold", message) if cold else ConditionUpdate("True", "PodsWarm", message)


class DeploymentStatus:
    """Keeps the Warm condition of each annotated Deployment up to date."""

    def __init__(self, kube: Kube, fleet: Fleet, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._fleet = fleet
        self._metrics = metrics
        self._short_since: dict[str, float] = {}

    def tick(self) -> None:
        serving, now = self._fleet.serving(), time.time()
        missed: dict[tuple[str, str], int] = {}
        short_since = {}
        for deployment in self._fleet.deployments():
            subject = deployment.subject
            place = subject.namespace, f"Deployment/{subject.name}"
            short = deployment.replicas - len(serving.get(place, []))
            if short > 0 and deployment.annotated:
                short_since[subject.uid] = self._short_since.get(subject.uid, now)
                if now < short_since[subject.uid] + _SETTLE_SECONDS:
                    continue
                missed[place] = short
            with surviving("report on a Deployment"):
                verdict = summarize(deployment, serving.get(place, []), missed.get(place, 0))
                conditions.write(self._kube, deployment, names.WARM_CONDITION, verdict)
        self._short_since = short_since
        self._metrics.set_uninjected(
            {
                (*place, reason): count
                for place in {*serving, *missed}
                for reason, count in _left_out(serving.get(place, []), missed.get(place, 0)).items()
            }
        )
        for pod in self._fleet.pods():
            with surviving("report on a pod"):
                self._speak_for(pod, now)

    def _speak_for(self, pod: Pod, now: float) -> None:
        if pod.skipped and not pod.outcome:
            notice = StartStatus(Outcome.SKIPPED, _reason(pod), pod.skipped.partition(": ")[2], at=now)
        elif pod.silence and now > pod.silence[0]:
            detail = f"{pod.silence[1]} and has reported no start {_OR_UNREACHABLE}"
            notice = StartStatus(Outcome.SKIPPED, Reason.HOOK_NEVER_RAN, Reason.HOOK_NEVER_RAN.sentence(detail), at=now)
        else:
            return
        start_status.tell(self._kube, pod.subject, notice)
        start_status.annotate(self._kube, pod.subject, names.START, notice)


def _reason(pod: Pod) -> Reason:
    word = pod.skipped.partition(":")[0]
    return Reason(word) if word in list(Reason) else Reason.WEBHOOK_MISSED


def _left_out(pods: Sequence[Pod], missed: int) -> Counter[str]:
    return Counter([*(_reason(pod).value for pod in pods if pod.skipped), *[Reason.WEBHOOK_MISSED.value] * missed])


def _reasons(counts: Counter[str]) -> str:
    return f" ({', '.join(sorted(counts))})" if counts else ""
