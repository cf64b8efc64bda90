"""Describes the server that a Job copies, from a manifest or from its running pods. Pure functions."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from warmstart.errors import RefusedError
from warmstart_operator.api import names
from warmstart_operator.jobs import peers, placement
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.pods import LWS

QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "kai.scheduler/queue", "runai/queue")
LEADER_WORKER_SET = "LeaderWorkerSet"
_MOST_PODS = 256
_ROLL_OUT = "roll out one replica first, and the next validates its cache"
_POD_NAME = "statefulset.kubernetes.io/pod-name"
_FOREIGN_LABELS = ("ray.io/", "nvidia.com/dynamo-")
# The kinds whose pod template is the whole pod. The controllers of others may add what the pod needs to run.
_PLAIN_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "Job", "CronJob", "Pod", "Rollout")


@dataclass(frozen=True)
class Server:
    """The pods of one server, as its controller makes them."""

    workload: str
    pods: list[Json]
    # For pods that start together and know each other by name: the headless Service of those names.
    service: str = ""
    # The ConfigMaps that it uses and that come with its manifest, by name. The cluster may not have them yet.
    config_maps: dict[str, Json] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.workload.partition("/")[2]


def of_manifest(owner: Json, template: Json, config_maps: Mapping[str, Json] | None = None) -> Server:
    """Returns one server of the workload. Raises RefusedError if no Job can copy it."""
    kind, name = owner.get("kind"), str(dig(owner, "metadata", "name"))
    if kind not in (*_PLAIN_KINDS, LEADER_WORKER_SET):
        raise RefusedError(f"the pods of a {kind} need its controller; {_ROLL_OUT}")
    made, service = [_pod(template, name, {})], ""
    if kind == LEADER_WORKER_SET:
        made, service = _group_of(owner), name
    used = {each["name"] for pod in made for each in peers.config_map_references(pod["spec"])}
    own = {name: body for name, body in (config_maps or {}).items() if name in used}
    if kind == "StatefulSet":
        headless = str(dig(owner, "spec", "serviceName") or "")
        service = headless * peers.are_named([made, own], name, headless)
        made = _replicas_of(owner, template, _size(owner["spec"], "replicas", None) if service else 1)
    for pod in made:
        pod["metadata"]["labels"] |= {name: value for name, value in pods.labels(owner).items() if name in QUEUE_LABELS}
    return _checked(Server(f"{kind}/{name}", made, service, own))


def of_pods(members: Sequence[Json], statefulsets: Mapping[str, Json], *, spans_pods: bool) -> Server:
    """Returns the server that running pods are. `statefulsets` has their owners by name."""
    first, made = members[0], copy.deepcopy(list(members))
    workload, service = pods.workload(first), ""
    for pod in made:  # LeaderWorkerSet pins such a group's workers to their leader's domain, which is full.
        (pod["spec"].get("nodeSelector") or {}).pop(pods.annotations(pod).get(LWS + "exclusive-topology"), None)
    for pod in (pod for pod in made if _POD_NAME in pods.labels(pod)):
        if (owner := statefulsets.get(pods.controller(pod).get("name", ""))) is None:
            raise RefusedError("its StatefulSet is gone")
        _add_temporary_volumes(pod, owner["spec"])
    if spans_pods or LWS + "name" in pods.labels(first):
        name = workload.partition("/")[2]
        service = first["spec"].get("subdomain") or name
        if not (LWS + "name" in pods.labels(first) or peers.are_named(made, name, service)):
            raise RefusedError(peers.UNKNOWN)
    return _checked(Server(workload, made, service))


def _checked(server: Server) -> Server:
    for pod in server.pods:
        is_foreign = any(name.startswith(_FOREIGN_LABELS) for name in pods.labels(pod))
        if is_foreign or peers.are_told([pod, server.config_maps]):
            raise RefusedError(f"a copy of the pod would join its peers or its router; {_ROLL_OUT}")
        if not server.service and (LWS + "name" in pods.labels(pod) or peers.are_expected([pod, server.config_maps])):
            raise RefusedError(peers.UNKNOWN)
        if accelerator := pods.other_accelerator(pods.any_engine(pod)):
            raise RefusedError(f"{accelerator} is not an NVIDIA or AMD GPU; remove the annotation {names.CACHE}")
    return server


def _group_of(owner: Json) -> list[Json]:
    name, group = str(dig(owner, "metadata", "name")), dig(owner, "spec", "leaderWorkerTemplate")
    if not dig(group, "workerTemplate", "spec", "containers"):
        raise RefusedError("it has no spec.leaderWorkerTemplate.workerTemplate; add one")
    size, made = _size(group, "size"), []
    for index in range(size):
        has_own = not index and dig(group, "leaderTemplate", "spec", "containers")
        labels = {"name": name, "group-index": "0", "worker-index": str(index), "group-key": "copy"}
        labels |= _subgroup_labels(group, index, size)
        pod_name = f"{name}-0-{index}" if index else f"{name}-0"
        given = {_POD_NAME: pod_name, pods.POD_INDEX: str(index), **{LWS + each: labels[each] for each in labels}}
        pod = _pod(group["leaderTemplate" if has_own else "workerTemplate"], pod_name, given)
        pod["metadata"]["annotations"] |= {LWS + "size": str(size), LWS + "leader-name": f"{name}-0"}
        for annotation, label in (("exclusive-topology", "group-key"), ("subgroup-exclusive-topology", "subgroup-key")):
            if (topology := pods.annotations(owner).get(LWS + annotation)) and label in labels:
                placement.make_exclusive(pod, LWS + label, topology)
        _add_temporary_volumes(pod, group)
        made.append(pod)
    return made


def _subgroup_labels(group: Json, index: int, size: int) -> dict[str, str]:
    """Where the leader does not fit the subgroups' size, it is an extra pod of the first or is in none."""
    policy = group.get("subGroupPolicy")
    if not dig(policy, "subGroupSize") or (not index and dig(policy, "subGroupPolicyType") == "LeaderExcluded"):
        return {}
    each = _size(policy or {}, "subGroupSize")
    number = str(max(index - bool(size % each), 0) // each)
    return {"subgroup-index": number, "subgroup-key": f"copy-{number}"}


def _replicas_of(owner: Json, template: Json, count: int) -> list[Json]:
    first, made = dig(owner, "spec", "ordinals", "start"), []
    for ordinal in (index + (first if isinstance(first, int) else 0) for index in range(count)):
        name = f"{dig(owner, 'metadata', 'name')}-{ordinal}"
        made.append(_pod(template, name, {_POD_NAME: name, pods.POD_INDEX: str(ordinal)}))
        _add_temporary_volumes(made[-1], owner["spec"])
    return made


def _size(spec: Json, name: str, default: int | None = 1) -> int:
    size = default if spec.get(name) is None else spec[name]
    if not isinstance(size, int) or not 0 < size <= _MOST_PODS:
        raise RefusedError(f"its `{name}` is {str(size)[:20]!r}; give a number of pods from 1 to {_MOST_PODS}")
    return size


def _pod(template: Json, name: str, labels: dict[str, str]) -> Json:
    metadata = {"name": name, "labels": pods.labels(template) | labels, "annotations": {**pods.annotations(template)}}
    return {"metadata": metadata, "spec": copy.deepcopy(template["spec"])}


def _add_temporary_volumes(pod: Json, owner_spec: Json) -> None:
    """Gives the pod a new claim for each of the `volumeClaimTemplates`, which is deleted with it."""
    for claim in owner_spec.get("volumeClaimTemplates") or []:
        name, spec = dig(claim, "metadata", "name"), dig(claim, "spec") or {}
        if spec.get("volumeName") or spec.get("selector") or spec.get("storageClassName") == "":
            raise RefusedError(f"its claim {name} would take a volume that was made for a replica; use a StorageClass")
        others = [volume for volume in pod["spec"].get("volumes") or [] if volume.get("name") != name]
        pod["spec"]["volumes"] = [*others, {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]
