"""The little that the controller keeps of each pod and Deployment."""

import sys
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from warmstart.reasons import Outcome
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.events import EventTarget
from warmstart_operator.kube.start_status import StartStatus

_CANNOT_PULL = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
# How long a pod may go without a report: once it has proved itself Ready or has ended, and if it has no probe.
_REPORT_SECONDS = 20
_UNPROBED_REPORT_SECONDS = 1800


@dataclass(frozen=True, slots=True)
class Pod:
    """What the controller needs of a pod."""

    subject: EventTarget
    workload: str
    is_job: bool
    is_active: bool
    # Why it was not injected, as "reason: sentence".
    skipped: str
    outcome: Outcome | None
    reason: str
    key: str
    # Changes whenever the pod has told the registry something.
    news: int
    agent_image: str
    cannot_pull: bool
    has_pulled: bool
    # When a report is overdue, and what shows that it is.
    silence: tuple[float, str] | None

    @classmethod
    def of(cls, body: Json) -> "Pod":
        notice, annotations = start_status.read(body, names.START, StartStatus), pods.annotations(body)
        agent: Json = next((c for c in body["spec"].get("initContainers") or [] if c["name"] == names.AGENT), {})
        agent_state = pods.container_status(body, names.AGENT).get("state", {})
        injected = pods.labels(body).get(names.INJECTED) == "true"
        ended = dig(body, "status", "phase") in ("Succeeded", "Failed")
        return cls(
            subject=pods.subject(body),
            workload=sys.intern(pods.workload(body)),
            is_job=names.JOB in pods.labels(body),
            is_active=not ended and not body["metadata"].get("deletionTimestamp"),
            skipped="" if injected else annotations.get(names.SKIPPED, "unknown")[:1000],
            outcome=notice.outcome if notice else None,
            reason=notice.reason if notice else "",
            key=sys.intern(notice.key) if notice else "",
            news=hash((annotations.get(names.START), annotations.get(names.PUBLISHED))) if notice else 0,
            agent_image=sys.intern(agent.get("image", "")),
            cannot_pull=dig(agent_state, "waiting", "reason") in _CANNOT_PULL,
            has_pulled="running" in agent_state,
            silence=_silence(body) if injected and not notice and not pods.is_leaving(body) else None,
        )


@dataclass(frozen=True, slots=True)
class Deployment:
    """What the controller needs of a Deployment."""

    subject: EventTarget
    annotated: bool
    # The annotation is on the Deployment itself, where it does nothing.
    misplaced: bool
    replicas: int
    conditions: dict[str, Json]
    # The fingerprint of a template that is to be pre-warmed.
    prewarm: str

    @classmethod
    def of(cls, body: Json) -> "Deployment":
        metadata, template = body["metadata"], body["spec"]["template"]
        annotated = names.CACHE in pods.annotations(template)
        wanted = annotated and pods.annotations(body).get(names.PREWARM) == "true" and body["spec"].get("replicas") == 0
        ours = (names.WARM_CONDITION, names.PREWARMED_CONDITION)
        return cls(
            subject=EventTarget("apps/v1", "Deployment", metadata["namespace"], metadata["name"], metadata["uid"]),
            annotated=annotated,
            misplaced=not annotated and names.CACHE in pods.annotations(body),
            replicas=dig(body, "status", "replicas") or 0,
            conditions={kind: found for kind in ours if (found := pods.condition(body, kind))},
            prewarm=pods.fingerprint(template) if wanted else "",
        )


class Fleet:
    """The controller's index of pods and Deployments."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pods: dict[str, Pod] = {}
        self._deployments: dict[str, Deployment] = {}
        # Set when the store has probably changed.
        self.news = threading.Event()

    def see_pod(self, body: Json, *, gone: bool) -> None:
        pod = Pod.of(body)
        with self._lock:
            before = self._pods.pop(pod.subject.uid, None)
            if not gone:
                self._pods[pod.subject.uid] = pod
        if pod.news != (before.news if before else 0):
            self.news.set()

    def see_deployment(self, body: Json, *, gone: bool) -> None:
        found = Deployment.of(body)
        with self._lock:
            self._deployments.pop(found.subject.uid, None)
            if not gone and (found.annotated or found.misplaced or found.conditions):
                self._deployments[found.subject.uid] = found

    def forget_all_but(self, existing: set[str], known_before: set[str]) -> None:
        """A watch that starts over does not tell what was deleted meanwhile."""
        with self._lock:
            for uid in known_before - existing:
                self._pods.pop(uid, None)
                self._deployments.pop(uid, None)

    def uids(self) -> set[str]:
        with self._lock:
            return {*self._pods, *self._deployments}

    def pods(self) -> list[Pod]:
        with self._lock:
            return list(self._pods.values())

    def deployments(self) -> list[Deployment]:
        with self._lock:
            return list(self._deployments.values())

    def serving(self) -> dict[tuple[str, str], list[Pod]]:
        """Active pods other than warmstart's own, by namespace and workload."""
        found = defaultdict(list)
        for pod in self.pods():
            if pod.is_active and not pod.is_job:
                found[pod.subject.namespace, pod.workload].append(pod)
        return found


def _silence(body: Json) -> tuple[float, str] | None:
    engine = pods.engine(body)
    status = pods.container_status(body, engine.get("name"))
    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
    if ended and ended.get("finishedAt"):
        return _seconds(ended["finishedAt"]) + _REPORT_SECONDS, f"the container ended with code {ended['exitCode']}"
    ready = pods.condition(body, "ContainersReady")
    if ready.get("status") != "True" or not ready.get("lastTransitionTime"):
        return None
    probed = engine.get("readinessProbe") or engine.get("startupProbe")
    return _seconds(ready["lastTransitionTime"]) + (
        _REPORT_SECONDS if probed else _UNPROBED_REPORT_SECONDS
    ), "the pod is Ready"


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
