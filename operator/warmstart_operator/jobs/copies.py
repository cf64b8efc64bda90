"""Builds the objects that run one copy of a server: a Job for each pod, and a headless Service. Pure functions."""

import copy
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from warmstart_operator.api import names
from warmstart_operator.jobs import peers, placement
from warmstart_operator.jobs.progress import Expected
from warmstart_operator.jobs.servers import QUEUE_LABELS, Server
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig

# Fields that tie a pod to its place in a workload, or that admission fills in.
_DROPPED = (
    *("nodeName", "hostname", "subdomain", "readinessGates", "schedulingGates"),
    *("priority", "preemptionPolicy", "overhead", "ephemeralContainers", "activeDeadlineSeconds"),
)
_DROPPED_ANNOTATIONS = (
    *("cni.projectcalico.org/", "k8s.v1.cni.cncf.io/network-status", "k8s.ovn.org/", "prometheus.io/"),
    *("kueue.x-k8s.io/", "pod-group-name", "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
    *(pods.LWS, *names.REPORTED),
)
# Queues and cloud identities need these.
_KEPT_LABELS = (*QUEUE_LABELS, "azure.workload.identity/use", "aadpodidbinding")
_NODE_TYPE_LABELS = (
    *("kubernetes.io/arch", "node.kubernetes.io/instance-type", "cloud.google.com/gke-accelerator"),
    *("nvidia.com/gpu.product", "nvidia.com/gpu.memory", "nvidia.com/cuda.driver-version.major"),
    "amd.com/gpu.device-id",
)


@dataclass(frozen=True)
class Round:
    """One start of a copy."""

    namespace: str
    # The label that the Jobs of all its rounds have.
    label: str
    number: int = 1
    # For each pod, the cache that it is to try.
    expected: Sequence[Expected | None] = ()


@dataclass(frozen=True)
class Copy:
    """The objects of one round. The first Job owns all others, so that they go with it."""

    jobs: list[Json]
    others: list[Json]

    @property
    def specs(self) -> list[Json]:
        return [job["spec"]["template"]["spec"] for job in self.jobs]


def of(server: Server, turn: Round, seconds: int) -> Copy:
    """No pod of the copy has a label by which a Service would select it. Raises RefusedError if it is not safe."""
    own = f"warmstart-{secrets.token_hex(4)}"
    made, config_maps = copy.deepcopy((server.pods, server.config_maps))
    for pod in made:
        pod["spec"] = {name: value for name, value in pod["spec"].items() if name not in _DROPPED}
        pod["metadata"]["annotations"] = pods.annotations(pod)
    if server.service:
        made, config_maps = peers.renamed([made, config_maps], server.name, server.service, own)
    for pod in made:
        if server.service:
            placement.carry_over(pod["spec"], server.pods, own)
            peers.join(pod, server.name, own, turn.namespace)
        peers.resolve_fields(pod)
        peers.check(pod, config_maps, own)
    others = [_service(own)] * bool(server.service) + _own_config_maps(made, config_maps, own)
    jobs = [_job(server, pod, index, turn, own) for index, pod in enumerate(made)]
    for each in (*jobs, *others):
        each["metadata"] |= {"namespace": turn.namespace, "labels": {**pods.labels(each), names.JOB: turn.label}}
    for job in jobs:
        job["spec"] |= {"activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 300}
    return Copy(jobs, others)


def pin(spec: Json, node: Json, priority_class: str) -> None:
    """Restricts a pod to nodes like this one, and gives it the priority class."""
    kind = {name: value for name, value in pods.labels(node).items() if name in _NODE_TYPE_LABELS}
    spec |= {"nodeSelector": {**(spec.get("nodeSelector") or {}), **kind}, "priorityClassName": priority_class}


def _job(server: Server, pod: Json, index: int, turn: Round, own: str) -> Json:
    spec, name = pod["spec"], f"warmstart-{turn.label}-{turn.number}"
    _promote_engine(pod)
    labels = {name: value for name, value in pods.labels(pod).items() if name in _KEPT_LABELS}
    labels[names.JOB] = turn.label
    expected = next(iter(turn.expected[index:]), None)
    notes = {names.CANDIDATE: msgspec.json.encode(expected).decode()} if expected else {}
    if server.service:
        # After a failure the runner makes all pods anew, as LeaderWorkerSet does.
        name, spec["restartPolicy"] = f"{name}-{index}", "Never"
        labels |= {names.COPY: own, names.MEMBER: placement.member(pod)}
        notes[names.SIZE] = str(len(server.pods))
    else:
        spec["restartPolicy"] = "OnFailure"  # The cold retry after a failed trial needs the same agent.
        spec["affinity"] = {"nodeAffinity": dig(spec, "affinity", "nodeAffinity")}
        spec.pop("topologySpreadConstraints", None)
    annotations = {n: v for n, v in pods.annotations(pod).items() if not n.startswith(_DROPPED_ANNOTATIONS)}
    annotations |= {names.WORKLOAD: server.workload, names.ROLE: pods.role(pod)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "annotations": notes},
        "spec": {
            "backoffLimit": 0 if server.service else 3,
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec},
        },
    }


def _promote_engine(pod: Json) -> None:
    """Makes an engine that is a native sidecar the Job's only container, so that no other work runs again."""
    spec = pod["spec"]
    inits: list[Json] = spec.get("initContainers") or []
    if (engine := pods.any_engine(pod)) in inits:
        spec["initContainers"] = inits[: inits.index(engine)]
        spec["containers"] = [{name: value for name, value in engine.items() if name != "restartPolicy"}]


def _service(own: str) -> Json:
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {names.COPY: own}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": own}, "spec": spec}


def _own_config_maps(made: list[Json], config_maps: dict[str, Json], own: str) -> list[Json]:
    """Returns the ConfigMaps under new names, and makes the pods use those."""
    renamed = {name: f"{own}-config-{number}" for number, name in enumerate(config_maps)}
    for reference in [each for pod in made for each in peers.config_map_references(pod["spec"])]:
        reference["name"] = renamed.get(reference["name"], reference["name"])
    return [{**body, "metadata": {"name": renamed[name]}} for name, body in config_maps.items()]
