"""Jobs that start one copy of an engine, and their progress. Pure functions."""

import copy
from dataclasses import dataclass
from enum import Enum

import msgspec
from msgspec import Struct

from warmstart.errors import RefusedError
from warmstart.model import keys
from warmstart.model.messages import PublishReport
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules import blame
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, dig

# Fields that tie a pod to its place in a workload, or that admission fills in.
_DROPPED = (
    *("nodeName", "hostname", "subdomain", "readinessGates", "schedulingGates", "topologySpreadConstraints"),
    *("priority", "preemptionPolicy", "overhead", "ephemeralContainers", "activeDeadlineSeconds"),
)
_DROPPED_ANNOTATIONS = (
    *("cni.projectcalico.org/", "k8s.v1.cni.cncf.io/network-status", "k8s.ovn.org/", "prometheus.io/"),
    *("kueue.x-k8s.io/", "pod-group-name", "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
)
QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "kai.scheduler/queue", "runai/queue")
# Queues and cloud identities need these.
_KEPT_LABELS = (*QUEUE_LABELS, "azure.workload.identity/use", "aadpodidbinding")
_NODE_TYPE_LABELS = (
    *("kubernetes.io/arch", "node.kubernetes.io/instance-type", "cloud.google.com/gke-accelerator"),
    *(
        "nvidia.com/gpu.product",
        "nvidia.com/gpu.memory",
        "nvidia.com/cuda.driver-version.major",
        "amd.com/gpu.device-id",
    ),
)
_IN_THE_STORE = (Publication.PUBLISHED, Publication.EXISTS)
_GROUP_LABELS = (pods.LWS, "ray.io/", "nvidia.com/dynamo-")
# The kinds whose pod template is the whole pod. The controllers of others may add what the pod needs to run.
_PLAIN_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "CronJob", "Pod", "Rollout")


class Expected(Struct, frozen=True):
    """The Candidate that a Job is to try. Without a generation, any cache of the key will do."""

    key: str
    generation: str = ""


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
    # The reason of the pod's latest start.
    reason: Reason | None = None

    @property
    def is_pending(self) -> bool:
        return self.stage in (Stage.WAITING, Stage.UNSCHEDULABLE)


def why_not_alone(pod: Json, owner: Json | None = None) -> str:
    """Why a copy of a pod cannot run alone in a Job, or "" if it can. For a template, `owner` is its manifest."""
    if owner and owner.get("kind") not in _PLAIN_KINDS:
        return f"the pods of a {owner.get('kind')} need its controller"
    if any(name.startswith(_GROUP_LABELS) for name in pods.labels(pod)):
        return "a copy of the pod would join its peers or its router"
    # A StatefulSet names a pod's own claim after the volume and the pod.
    has_own_claim = "statefulset.kubernetes.io/pod-name" in pods.labels(pod) and any(
        dig(volume, "persistentVolumeClaim", "claimName") == f"{volume.get('name')}-{dig(pod, 'metadata', 'name')}"
        for volume in pod["spec"].get("volumes") or []
    )
    if has_own_claim or dig(owner, "spec", "volumeClaimTemplates"):
        return "each pod has a volume of its own, from volumeClaimTemplates"
    return ""


def job_for(template: Json, name: str, label: str, workload: str, seconds: int, expected: Expected | None) -> Json:
    """Returns a Job that runs a copy of the pod. The pod has none of the labels by which a Service would select it."""
    spec = {field: value for field, value in copy.deepcopy(template["spec"]).items() if field not in _DROPPED}
    _promote_engine(template, spec)
    spec["affinity"] = {"nodeAffinity": dig(spec, "affinity", "nodeAffinity")}
    spec["restartPolicy"] = "OnFailure"  # The cold retry after a failed trial needs the same agent.
    annotations = {n: v for n, v in pods.annotations(template).items() if not n.startswith(_DROPPED_ANNOTATIONS)}
    annotations |= {names.WORKLOAD: workload, names.ROLE: pods.role(template)}
    for stale in (names.START, names.PUBLISHED, names.CONNECTED):
        annotations.pop(stale, None)
    candidate = {names.CANDIDATE: msgspec.json.encode(expected).decode()} if expected else {}
    labels = {name: value for name, value in pods.labels(template).items() if name in _KEPT_LABELS} | {names.JOB: label}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": candidate},
        "spec": {
            "backoffLimit": 3,
            "activeDeadlineSeconds": seconds,
            "ttlSecondsAfterFinished": 300,
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec},
        },
    }


def engine_of(template: Json) -> Json:
    """The engine's container in a pod or a template, or nothing if that cannot be told."""
    try:
        return pods.engine(template) or pods.choose_engine(template)
    except RefusedError:
        return {}


def _promote_engine(template: Json, spec: Json) -> None:
    """Makes an engine that is a native sidecar the Job's only container, so that no other work runs again."""
    inits: list[Json] = spec.get("initContainers") or []
    if (engine := engine_of(template)) in inits:
        spec["initContainers"] = inits[: inits.index(engine)]
        spec["containers"] = [{name: value for name, value in engine.items() if name != "restartPolicy"}]


def pin(job: Json, node: Json, priority_class: str) -> Json:
    """Restricts the Job to nodes like this one, and gives it the priority class."""
    spec = job["spec"]["template"]["spec"]
    kind = {name: value for name, value in pods.labels(node).items() if name in _NODE_TYPE_LABELS}
    spec |= {"nodeSelector": {**(spec.get("nodeSelector") or {}), **kind}, "priorityClassName": priority_class}
    return job


def progress(job: Json, its_pods: list[Json]) -> Progress:
    pod = max(its_pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
    expected = start_status.read(job, names.CANDIDATE, Expected)
    found = _of_pod(pod, expected) if pod else Progress(Stage.WAITING, "Waiting for the Job's pod")
    failure = pods.condition(job, "Failed")
    if found.is_pending and failure.get("status") == "True":
        return Progress(Stage.FAILED, f"The Job failed: {failure.get('message')}")
    return found


def _of_pod(pod: Json, expected: Expected | None) -> Progress:
    start, container = start_status.read(pod, names.START, StartSummary), pods.engine(pod).get("name", "")
    name = pod["metadata"]["name"]
    if start is None:
        return Progress(*_before_start(pod, pods.container_status(pod, container)), pod=name, container=container)
    return Progress(*_of_start(pod, start, expected), start.key, name, container, start.reason)


def _before_start(pod: Json, engine: Json) -> tuple[Stage, str]:
    if skip := start_status.skip_of(pod):
        return Stage.FAILED, f"{skip.reason}: {skip.message}"
    scheduled = pods.condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        return Stage.UNSCHEDULABLE, f"No GPU is free, or no node fits: {scheduled.get('message')}"
    if dig(engine, "state", "running"):
        return Stage.WAITING, "The engine is starting"
    waiting = [
        dig(each, "state", "waiting") or {} for each in (*(dig(pod, "status", "initContainerStatuses") or []), engine)
    ]
    # The kubelet's message may quote the container's command or environment, so only its reason is passed on.
    trouble = next((each.get("reason") for each in waiting if each.get("message")), None)
    where = f"`kubectl describe pod {pod['metadata']['name']}` says why"
    return Stage.WAITING, f"The pod is starting: {trouble}; {where}" if trouble else "The pod is starting"


def _of_start(pod: Json, start: StartSummary, expected: Expected | None) -> tuple[Stage, str]:
    message = f"{start.outcome} ({start.reason}): {start.message}"
    if start.reason in blame.WARM_FAILURES or start.reason is Reason.INTERRUPTED:
        return Stage.WAITING, message
    is_warm = start.outcome in (Outcome.HIT, Outcome.PARTIAL) or start.reason is Reason.TRIAL_PASSED
    # A pre-warm Job that misses on another key may go on to build that one.
    if expected and start.key not in ("", expected.key) and (is_warm or expected.generation):
        got, wanted = start.key[: keys.SHORT], expected.key[: keys.SHORT]
        return Stage.FAILED, (
            f"The Job's engine had another key, so the Candidate of {wanted} is still untried. "
            f"Run `warmstart explain {got} {wanted}` to see what differs."
        )
    if is_warm and expected and (start.key != expected.key or expected.generation not in ("", start.generation)):
        return Stage.FAILED, f"The Job loaded another generation of {start.key[: keys.SHORT]}, and not the Candidate."
    if is_warm:
        return Stage.PROVEN, message
    if start.outcome is not Outcome.MISS:
        return Stage.FAILED, message
    published = start_status.read(pod, names.PUBLISHED, PublishReport)
    if published is None or published.start != start.start or published.result is Publication.LEASE_HELD:
        return Stage.WAITING, f"{message} Publishing."
    if published.result in _IN_THE_STORE:
        return Stage.BUILT, "The cache is published, and awaits its trial"
    return Stage.FAILED, f"{message} Nothing was published: {published.result} {published.detail}".rstrip()
