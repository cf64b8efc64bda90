"""What a pod's manifest says about it. Pure functions."""

import hashlib
import json
import re

from warmstart.errors import RefusedError
from warmstart.model.messages import Caller
from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.kube import engines
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.events import EventTarget

LWS = "leaderworkerset.sigs.k8s.io/"
POD_INDEX = "apps.kubernetes.io/pod-index"
_ROLE_LABELS = ("llm-d.ai/role", "nvidia.com/dynamo-sub-component-type")
# Its other values, such as `worker`, are no roles.
_DYNAMO_COMPONENT = "nvidia.com/dynamo-component-type"
_REVISION_LABELS = (LWS + "template-revision-hash", "pod-template-hash", "controller-revision-hash")
_MEMBER_LABELS = (names.MEMBER, LWS + "worker-index", "ray.io/group", POD_INDEX)
_CANNOT_START = (
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
    *("CreateContainerError", "CreateContainerConfigError", "RunContainerError", "PostStartHookError"),
    "CrashLoopBackOff",
)
_GPU = re.compile(r"(nvidia|amd)\.com/(gpu|mig-)")
_OTHER_ACCELERATOR = re.compile(
    r"google\.com/tpu|aws\.amazon\.com/neuron|habana\.ai/gaudi|huawei\.com/[aA]scend|gpu\.intel\.com/|ibm\.com/(spyre|aiu)"
)


def labels(pod: Json) -> dict[str, str]:
    return dig(pod, "metadata", "labels") or {}


def annotations(pod: Json) -> dict[str, str]:
    return dig(pod, "metadata", "annotations") or {}


def subject(pod: Json) -> EventTarget:
    return EventTarget.of("v1", "Pod", pod)


def role(pod: Json) -> str:
    component = labels(pod).get(_DYNAMO_COMPONENT)
    found = [annotations(pod).get(names.ROLE), *map(labels(pod).get, _ROLE_LABELS)]
    found += [component] if component in ("prefill", "decode") else []
    return str(next(filter(None, found), "")).strip()[:63]


def choose_engine(pod: Json) -> Json:
    """The container that runs the engine. Each heuristic narrows the choice, unless no container matches it."""
    containers: list[Json] = pod["spec"]["containers"]
    sidecars = _sidecars(pod)
    listed = ", ".join(str(container.get("name")) for container in (*containers, *sidecars))
    if named := annotations(pod).get(names.CONTAINER):
        for container in (*containers, *sidecars):
            if container.get("name") == named:
                return container
        raise RefusedError(f"{str(named)[:63]!r} is not one of the containers {listed}", Reason.NO_CONTAINER)
    remaining = [*containers, *(each for each in sidecars if has_accelerator(each) or engines.is_run_by(each))]
    for test in (has_accelerator, engines.is_run_by, engines.is_named_by, containers.__contains__):
        remaining = list(filter(test, remaining)) or remaining
    if len(remaining) != 1:
        raise RefusedError(f"it may be any of {listed}", Reason.NO_CONTAINER)
    return remaining[0]


def may_be_an_engine(pod: Json) -> bool:
    tests = (has_accelerator, engines.is_run_by, engines.may_be_in_image)
    return any(test(each) for each in (*pod["spec"]["containers"], *_sidecars(pod)) for test in tests)


def other_accelerator(container: Json) -> str:
    return next((name for name in _resources(container) if _OTHER_ACCELERATOR.match(name)), "")


def controller(pod: Json) -> Json:
    return next((each for each in dig(pod, "metadata", "ownerReferences") or [] if each.get("controller")), {})


def workload(pod: Json) -> str:
    found = labels(pod)
    if names.JOB in found and names.WORKLOAD in annotations(pod):
        return annotations(pod)[names.WORKLOAD][:300]
    if LWS + "name" in found:
        return f"LeaderWorkerSet/{found[LWS + 'name']}"
    owner = controller(pod)
    if owner.get("kind") == "ReplicaSet" and "pod-template-hash" in found:
        return "Deployment/" + str(owner["name"]).removesuffix("-" + found["pod-template-hash"])
    if owner.get("kind") == "Job" and (cron := re.fullmatch(r"(.+)-\d{8,}", owner["name"])):
        return f"CronJob/{cron[1]}"
    return f"{owner['kind']}/{owner['name']}" if owner else f"Pod/{pod['metadata']['name']}"


def member(pod: Json) -> str:
    """Returns the pod's index or role among its workload's pods, or an empty string."""
    return next(filter(None, map(labels(pod).get, _MEMBER_LABELS)), "")


def caller(pod: Json) -> Caller:
    found, container = labels(pod), engine(pod)
    restarts = (container.get("restartPolicy") or pod["spec"].get("restartPolicy")) != "Never"
    revision = next(filter(None, map(found.get, _REVISION_LABELS)), None) or found.get(names.JOB, "")
    runs_once = not revision and not workload(pod).startswith("CronJob/")
    image = (container or pod["spec"]["containers"][0]).get("image", "")
    return Caller(
        namespace=pod["metadata"]["namespace"],
        pod=pod["metadata"]["name"],
        workload=workload(pod),
        revision=revision,
        member=member(pod),
        group=found.get(names.JOB, "") if names.COPY in found else found.get(LWS + "group-index", ""),
        is_replaced=not restarts,
        is_job=names.JOB in found,
        image=image[:300],
        one_off_image=image if runs_once else "",
    )


def is_disrupted(pod: Json) -> bool:
    """Whether it is being evicted or preempted."""
    return condition(pod, "DisruptionTarget").get("status") == "True"


def is_leaving(pod: Json) -> bool:
    """Whether it is being evicted, preempted or deleted. LeaderWorkerSet deleting it for a crash does not count."""
    if is_disrupted(pod):
        return True
    statuses = [*(dig(pod, "status", "containerStatuses") or []), container_status(pod, engine(pod).get("name"))]
    restarted = any(each.get("restartCount") for each in statuses)
    return bool(pod["metadata"].get("deletionTimestamp")) and not (restarted and LWS + "name" in labels(pod))


def condition(body: Json, kind: str) -> Json:
    return next((each for each in dig(body, "status", "conditions") or [] if each["type"] == kind), {})


def engine(pod: Json) -> Json:
    """The container that was injected."""
    containers = [*pod["spec"]["containers"], *_sidecars(pod)]
    return next((c for c in containers if any(m["name"] == names.VOLUME for m in c.get("volumeMounts") or [])), {})


def any_engine(pod: Json) -> Json:
    """The engine's container in a pod or a template, injected or not. Empty if that cannot be told."""
    try:
        return engine(pod) or choose_engine(pod)
    except RefusedError:
        return {}


def container_status(pod: Json, name: str | None) -> Json:
    found = [each for kind in ("containerStatuses", "initContainerStatuses") for each in dig(pod, "status", kind) or []]
    return next((each for each in found if each.get("name") == name), {})


def agent_is_stuck(pod: Json) -> bool:
    """Whether the pod is held in Init because the agent's image cannot be pulled, or does not run on its node."""
    status = container_status(pod, names.AGENT)
    if dig(pod, "status", "phase") != "Pending" or status.get("started") or is_leaving(pod):
        return False
    has_died_again = bool(status.get("restartCount") and dig(status, "state", "terminated"))
    return has_died_again or dig(status, "state", "waiting", "reason") in _CANNOT_START


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _sidecars(pod: Json) -> list[Json]:
    """The pod's own native sidecars."""
    found = pod["spec"].get("initContainers") or []
    return [each for each in found if each.get("restartPolicy") == "Always" and each.get("name") != names.AGENT]


def _resources(container: Json) -> list[str]:
    amounts = {**(dig(container, "resources", "requests") or {}), **(dig(container, "resources", "limits") or {})}
    return [name for name, amount in amounts.items() if str(amount) != "0"]


def has_accelerator(container: Json) -> bool:
    claims = dig(container, "resources", "claims")
    return bool(claims or other_accelerator(container)) or any(map(_GPU.match, _resources(container)))
