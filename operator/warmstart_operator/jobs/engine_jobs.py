"""Jobs that start one copy of an engine, and how far their pods have come. Pure functions."""

import copy
from dataclasses import dataclass
from enum import Enum

from warmstart.model.messages import PublishReport
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules import workload_history
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.start_status import StartStatus

# Fields that tie a pod to its place in a workload, or that admission fills in.
_DROPPED = (
    *("nodeName", "hostname", "subdomain", "readinessGates", "schedulingGates", "topologySpreadConstraints"),
    *("priority", "preemptionPolicy", "overhead", "ephemeralContainers", "activeDeadlineSeconds"),
)
_DROPPED_ANNOTATIONS = ("cni.projectcalico.org/", "k8s.v1.cni.cncf.io/network-status", "k8s.ovn.org/", "prometheus.io/")
_NODE_KIND = (
    *("kubernetes.io/arch", "node.kubernetes.io/instance-type", "cloud.google.com/gke-accelerator"),
    *(
        "nvidia.com/gpu.product",
        "nvidia.com/gpu.memory",
        "nvidia.com/cuda.driver-version.major",
        "amd.com/gpu.device-id",
    ),
)
_BEING_PUBLISHED = (Publication.PUBLISHED, Publication.EXISTS)


class Stage(Enum):
    """How far a Job has come."""

    WAITING = "waiting"
    UNSCHEDULABLE = "unschedulable"
    # There is a Candidate now, which another Job must try.
    BUILT = "built"
    PROVEN = "proven"
    FAILED = "failed"


@dataclass(frozen=True)
class Progress:
    """A Job's stage, with a message for the user."""

    stage: Stage
    message: str
    key: str = ""
    pod: str = ""
    container: str = ""

    @property
    def is_pending(self) -> bool:
        return self.stage in (Stage.WAITING, Stage.UNSCHEDULABLE)


def job_for(template: Json, name: str, label: str, workload: str, seconds: int) -> Json:
    """The pod has none of the template's labels, so no Service selects it."""
    spec = {field: value for field, value in copy.deepcopy(template["spec"]).items() if field not in _DROPPED}
    spec["affinity"] = {"nodeAffinity": dig(spec, "affinity", "nodeAffinity")}
    spec["restartPolicy"] = "OnFailure"  # The cold retry after a failed trial needs the same agent.
    annotations = {n: v for n, v in pods.annotations(template).items() if not n.startswith(_DROPPED_ANNOTATIONS)}
    annotations |= {names.WORKLOAD: workload, names.ROLE: pods.role(template)}
    for stale in (names.START, names.PUBLISHED):
        annotations.pop(stale, None)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {names.JOB: label}},
        "spec": {
            "backoffLimit": 3,
            "activeDeadlineSeconds": seconds,
            "ttlSecondsAfterFinished": 300,
            "template": {"metadata": {"labels": {names.JOB: label}, "annotations": annotations}, "spec": spec},
        },
    }


def pin(job: Json, node: Json, priority_class: str) -> Json:
    """Keeps the Job to the node's kind, behind every other pod."""
    spec = job["spec"]["template"]["spec"]
    kind = {name: value for name, value in pods.labels(node).items() if name in _NODE_KIND}
    spec |= {"nodeSelector": {**(spec.get("nodeSelector") or {}), **kind}, "priorityClassName": priority_class}
    return job


def progress(job: Json, its_pods: list[Json]) -> Progress:
    pod = max(its_pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
    found = _of_pod(pod) if pod else Progress(Stage.WAITING, "Waiting for the Job's pod")
    failure = pods.condition(job, "Failed")
    if found.is_pending and failure.get("status") == "True":
        return Progress(Stage.FAILED, f"The Job failed: {failure.get('message')}")
    return found


def _of_pod(pod: Json) -> Progress:
    notice, container = start_status.read(pod, names.START, StartStatus), pods.engine(pod).get("name", "")
    stage, message = _of_start(pod, notice) if notice else _before_start(pod, pods.container_status(pod, container))
    return Progress(stage, message, notice.key if notice else "", pod["metadata"]["name"], container)


def _before_start(pod: Json, engine: Json) -> tuple[Stage, str]:
    if pods.labels(pod).get(names.INJECTED) != "true":
        return Stage.FAILED, pods.annotations(pod).get(names.SKIPPED) or Reason.WEBHOOK_MISSED.sentence()
    scheduled = pods.condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        return Stage.UNSCHEDULABLE, f"No GPU is free, or no node fits: {scheduled.get('message')}"
    if dig(engine, "state", "running"):
        return Stage.WAITING, "The engine is starting"
    waiting = [
        dig(each, "state", "waiting") or {} for each in (*(dig(pod, "status", "initContainerStatuses") or []), engine)
    ]
    trouble = next((each["message"] for each in waiting if each.get("message")), None)
    return Stage.WAITING, f"The pod is starting: {trouble}" if trouble else "The pod is starting"


def _of_start(pod: Json, notice: StartStatus) -> tuple[Stage, str]:
    message = f"{notice.outcome} ({notice.reason}): {notice.message}"
    if notice.reason in workload_history.WARM_FAILURES or notice.reason is Reason.INTERRUPTED:
        return Stage.WAITING, message
    if notice.outcome in (Outcome.HIT, Outcome.PARTIAL) or notice.reason is Reason.TRIAL_PASSED:
        return Stage.PROVEN, message
    if notice.outcome is not Outcome.MISS:
        return Stage.FAILED, message
    published = start_status.read(pod, names.PUBLISHED, PublishReport)
    if published is None or published.start != notice.start or published.result is Publication.LEASE_HELD:
        return Stage.WAITING, f"{message} Publishing."
    if published.result in _BEING_PUBLISHED:
        return Stage.BUILT, "The cache is published, and awaits its trial"
    return Stage.FAILED, f"{message} Nothing was published: {published.result} {published.detail}".rstrip()
