"""The few fields that the controller keeps of each watched object, and its view of kopf's indices."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from warmstart.model.messages import PublishReport
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome, Publication, Reason
from warmstart_operator.api import names
from warmstart_operator.controller import report_deadline
from warmstart_operator.controller.report_deadline import ReportDeadline
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, dig, unix_time
from warmstart_operator.kube.events import EventTarget
from warmstart_operator.kube.start_status import Skip


class WorkloadRef(NamedTuple):
    """A workload, such as `Deployment/llm`, and its namespace."""

    namespace: str
    workload: str

    def __str__(self) -> str:
        return f"{self.workload} in {self.namespace}"


@dataclass(frozen=True, slots=True)
class Pod:
    """What the controller needs of a pod."""

    subject: EventTarget
    ref: WorkloadRef
    cache: str
    # The label of warmstart's own Job, for a pod of one.
    job: str
    is_active: bool
    skip: Skip | None
    outcome: Outcome | None
    reason: Reason | None
    key: str
    # Whether its latest attempt to publish failed.
    cannot_publish: bool
    # Changes whenever the pod reports a start or a publish.
    reports: int
    agent_image: str
    agent_is_stuck: bool
    agent_has_started: bool
    deadline: ReportDeadline | None
    created_at: float

    @classmethod
    def of(cls, body: Json) -> "Pod":
        start, annotations = start_status.read(body, names.START, StartSummary), pods.annotations(body)
        agent: Json = next((c for c in body["spec"].get("initContainers") or [] if c["name"] == names.AGENT), {})
        published = start_status.read(body, names.PUBLISHED, PublishReport)
        skip = start_status.skip_of(body)
        ended = dig(body, "status", "phase") in ("Succeeded", "Failed")
        return cls(
            subject=pods.subject(body),
            ref=WorkloadRef(sys.intern(body["metadata"]["namespace"]), sys.intern(pods.workload(body))),
            cache=sys.intern(annotations.get(names.CACHE, "")[:253]),
            job=pods.labels(body).get(names.JOB, ""),
            is_active=not ended and not body["metadata"].get("deletionTimestamp"),
            skip=skip,
            outcome=start.outcome if start else None,
            reason=start.reason if start else None,
            key=sys.intern(start_status.key_of(body)),
            cannot_publish=bool(published and published.result is Publication.ERROR),
            reports=hash((annotations.get(names.START), annotations.get(names.PUBLISHED))),
            agent_image=sys.intern(agent.get("image", "")),
            agent_is_stuck=pods.agent_is_stuck(body),
            agent_has_started=bool(pods.container_status(body, names.AGENT).get("started")),
            deadline=None if skip or pods.is_leaving(body) else report_deadline.deadline(body, start),
            created_at=unix_time(body["metadata"]["creationTimestamp"]),
        )


@dataclass(frozen=True, slots=True)
class Workload:
    """What the controller needs of a Deployment or a StatefulSet."""

    subject: EventTarget
    ref: WorkloadRef
    annotated: bool
    # The annotation is on the workload itself, where it does nothing.
    misplaced: bool
    replicas: int
    # Whether its controller has yet to create a pod, or has failed to.
    lacks_pods: bool
    # warmstart's own conditions, by type.
    conditions: dict[str, Json]
    # The fingerprint of its pod template, if that is to be pre-warmed.
    prewarm: str
    # Whether it asks to be pre-warmed, whether or not it can be now.
    asks_for_prewarm: bool

    @classmethod
    def of(cls, body: Json) -> "Workload":
        kind, metadata, template = body["kind"], body["metadata"], body["spec"]["template"]
        # The pods of a LeaderWorkerSet's StatefulSets count as that one's.
        is_own = pods.LWS + "name" not in pods.labels(template)
        annotated = is_own and names.CACHE in pods.annotations(template)
        asked = pods.annotations(body).get(names.PREWARM) == "true"
        is_idle = body["spec"].get("replicas") == 0 or bool(body["spec"].get("paused"))
        wanted = asked and annotated and is_idle and kind == "Deployment"
        ours, replicas = (names.WARM_CONDITION, names.PREWARMED_CONDITION), dig(body, "status", "replicas") or 0
        return cls(
            subject=EventTarget.of("apps/v1", kind, body),
            ref=WorkloadRef(metadata["namespace"], f"{kind}/{metadata['name']}"),
            annotated=annotated,
            misplaced=is_own and not annotated and names.CACHE in pods.annotations(body),
            replicas=replicas,
            lacks_pods=replicas < body["spec"].get("replicas", 1) or bool(pods.condition(body, "ReplicaFailure")),
            conditions={name: found for name in ours if (found := pods.condition(body, name))},
            prewarm=pods.fingerprint(template) if wanted else "",
            asks_for_prewarm=asked,
        )

    @property
    def resource(self) -> str:
        return f"{self.subject.kind.lower()}s"

    @property
    def is_relevant(self) -> bool:
        return self.annotated or self.misplaced or bool(self.conditions)


@dataclass(frozen=True, slots=True)
class Job:
    """What the controller needs of a validation or pre-warm Job."""

    subject: EventTarget
    # The workload whose pod it copies.
    ref: WorkloadRef
    label: str
    cache: str
    owners: tuple[str, ...]

    @classmethod
    def of(cls, body: Json) -> "Job":
        metadata, annotations = body["metadata"], pods.annotations(body["spec"]["template"])
        return cls(
            subject=EventTarget.of("batch/v1", "Job", body),
            ref=WorkloadRef(metadata["namespace"], annotations.get(names.WORKLOAD, "")[:300]),
            label=pods.labels(body).get(names.JOB, ""),
            cache=annotations.get(names.CACHE, ""),
            owners=tuple(owner["uid"] for owner in metadata.get("ownerReferences") or []),
        )


@dataclass(frozen=True, slots=True)
class CompileCache:
    """A CompileCache as the API server has it. Its spec may be unreadable."""

    subject: EventTarget
    body: Json

    @classmethod
    def of(cls, body: Json) -> "CompileCache":
        return cls(EventTarget.of(body["apiVersion"], "CompileCache", body), body)


Indexed = Pod | Workload | Job | CompileCache
T = TypeVar("T", Pod, Workload, Job, CompileCache)


@dataclass
class Index:
    """Looks objects up in kopf's indices. Use it from the event loop only, where kopf changes them."""

    pods_by_workload: Mapping[WorkloadRef, Iterable[Pod]]
    deployments_by_workload: Mapping[WorkloadRef, Iterable[Workload]]
    statefulsets_by_workload: Mapping[WorkloadRef, Iterable[Workload]]
    jobs_by_workload: Mapping[WorkloadRef, Iterable[Job]]
    caches_by_name: Mapping[str, Iterable[CompileCache]]
    # The UIDs of objects that were deleted while a watch was down. kopf keeps those for good.
    deleted: set[str] = field(default_factory=set)

    def pods(self, ref: WorkloadRef) -> list[Pod]:
        return self._existing(self.pods_by_workload.get(ref, ()))

    def serving_pods(self, ref: WorkloadRef) -> list[Pod]:
        """The workload's active pods, without those of warmstart's own Jobs."""
        return [pod for pod in self.pods(ref) if pod.is_active and not pod.job]

    def all_pods(self) -> list[Pod]:
        return [pod for ref in self.pods_by_workload for pod in self.pods(ref)]

    def workload(self, ref: WorkloadRef) -> Workload | None:
        found = self.deployments_by_workload.get(ref) or self.statefulsets_by_workload.get(ref, ())
        return next(reversed(self._existing(found)), None)

    def jobs(self, ref: WorkloadRef) -> list[Job]:
        return self._existing(self.jobs_by_workload.get(ref, ()))

    def all_jobs(self) -> list[Job]:
        return [job for ref in self.jobs_by_workload for job in self.jobs(ref)]

    def cache(self, name: str) -> CompileCache | None:
        return next(reversed(self._existing(self.caches_by_name.get(name, ()))), None)

    def all_caches(self) -> list[CompileCache]:
        return [cache for found in self.caches_by_name.values() for cache in self._existing(found)]

    def everything(self) -> list[Indexed]:
        indices: list[Mapping[Any, Iterable[Any]]] = [
            *(self.pods_by_workload, self.deployments_by_workload, self.statefulsets_by_workload),
            *(self.jobs_by_workload, self.caches_by_name),
        ]
        return [each for index in indices for found in index.values() for each in self._existing(found)]

    def _existing(self, found: Iterable[T]) -> list[T]:
        return [each for each in found if each.subject.uid not in self.deleted]
