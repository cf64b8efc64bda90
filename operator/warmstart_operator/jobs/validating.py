"""Makes the copy of a running server that tries its Candidates, where that takes nothing from serving pods."""

import time
from collections.abc import Mapping

from warmstart.errors import RefusedError
from warmstart.model.messages import PublishReport
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome
from warmstart_operator.api import names
from warmstart_operator.jobs import conflicts, copies, servers
from warmstart_operator.jobs.copies import Copy, Round
from warmstart_operator.jobs.progress import Expected
from warmstart_operator.jobs.servers import Server
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, Kube, dig
from warmstart_operator.kube.pods import LWS

_PUBLISH_SECONDS = 120


class NotYetError(Exception):
    """The server's pods are not all there, or have yet to publish."""


def running_server(kube: Kube, pod: Json, *, spans_pods: bool) -> Server:
    """Returns the server that the pod is part of."""
    namespace, labels, members = pod["metadata"]["namespace"], pods.labels(pod), [pod]
    owner = _statefulset_of(kube, pod)
    if LWS + "name" in labels:
        group = ",".join(f"{LWS}{name}={labels.get(LWS + name, '')}" for name in ("name", "group-index"))
        members = list(kube.items("pods", namespace, labelSelector=group))
        _check_whole(members, pods.annotations(pod).get(LWS + "size"))
    elif spans_pods and owner:
        listed = kube.items("pods", namespace, labelSelector=f"{names.INJECTED},{pods.POD_INDEX},!{names.JOB}")
        members = [each for each in listed if pods.controller(each).get("name") == owner["metadata"]["name"]]
        _check_whole(members, owner["spec"].get("replicas"))
    members.sort(key=lambda each: pods.member(each).zfill(9))
    owners = {pods.controller(each).get("name", ""): each for each in members}
    found = {name: body for name, each in owners.items() if (body := _statefulset_of(kube, each))}
    return servers.of_pods(members, found, spans_pods=spans_pods)


def expected_of(server: Server, candidates: Mapping[str, str]) -> list[Expected | None]:
    """Returns what the copy of each pod must load. `candidates` has the generations by key."""
    found = [start_status.key_of(pod) for pod in server.pods]
    return [Expected(key, candidates.get(key, "")) if key else None for key in found]


def copy_of(kube: Kube, server: Server, turn: Round, seconds: int, priority_class: str) -> Copy:
    """Raises RefusedError if the copy would be in a serving pod's way."""
    made = copies.of(server, turn, seconds)
    for pod, spec in zip(server.pods, made.specs, strict=True):
        if pods.annotations(pod).get(names.JOBS, "true") != "true":
            raise RefusedError(f"its annotation {names.JOBS} declines that")
        node = kube.get("nodes", None, name) if (name := pod["spec"].get("nodeName")) else None
        copies.pin(spec, node or {}, priority_class)
        volumes = spec.get("volumes") or []
        why = conflicts.scheduler_in_the_way(pod) or conflicts.quota_in_the_way(kube, turn.namespace, spec)
        if why := why or conflicts.volume_in_the_way(kube, turn.namespace, pod, volumes):
            raise RefusedError(why)
        conflicts.make_read_only(volumes)
    return made


def _statefulset_of(kube: Kube, pod: Json) -> Json | None:
    owner = pods.controller(pod)
    is_one = owner.get("kind") == "StatefulSet"
    return kube.get("statefulsets", pod["metadata"]["namespace"], owner["name"]) if is_one else None


def _check_whole(members: list[Json], size: object) -> None:
    revisions = {pods.caller(pod).revision for pod in members}
    if str(len(members)) != str(size) or len(revisions) > 1 or any(map(_is_changing, members)):
        raise NotYetError


def _is_changing(pod: Json) -> bool:
    start = start_status.read(pod, names.START, StartSummary)
    if start is None or dig(pod, "metadata", "deletionTimestamp"):
        return names.CACHE in pods.annotations(pod)
    may_publish = start.outcome is Outcome.MISS and time.time() < start.at + _PUBLISH_SECONDS
    return may_publish and not start_status.read(pod, names.PUBLISHED, PublishReport)
