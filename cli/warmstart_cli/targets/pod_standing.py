"""What can be said of a pod that has reported no start."""

from typing import Any, NamedTuple

from warmstart.reasons import Outcome
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import dig


class Standing(NamedTuple):
    """A message, with an outcome and a reason if warmstart will have no part in the pod's start."""

    message: str
    outcome: str = ""
    reason: str = ""


def of(pod: dict[str, Any]) -> Standing:
    if names.CACHE not in pods.annotations(pod):
        return Standing(
            f"It has no agent, because it lacks the annotation {names.CACHE}. Add that to its pod template."
        )
    if skip := start_status.skip_of(pod):
        return Standing(skip.message, Outcome.SKIPPED, skip.reason)
    scheduled = pods.condition(pod, "PodScheduled")
    if not pod["spec"].get("nodeName"):
        return Standing(f"It has no node yet. {scheduled.get('message', '')}".rstrip())
    for container in pod["spec"].get("initContainers") or []:
        status = pods.container_status(pod, container["name"])
        is_sidecar = container.get("restartPolicy") == "Always"
        if not (status.get("started") if is_sidecar else dig(status, "state", "terminated", "exitCode") == 0):
            return Standing(f"It is in Init, and waits for the container {container['name']}{_state(status)}")
    engine = pods.engine(pod).get("name")
    link = "has reached" if names.CONNECTED in pods.annotations(pod) else "has not reached"
    state = _state(pods.container_status(pod, engine))
    return Standing(f"Its agent {link} the gateway. No start has finished in the container {engine}{state}")


def _state(status: dict[str, Any]) -> str:
    if ended := dig(status, "state", "terminated"):
        return f", which ended with code {ended['exitCode']}."
    if waiting := dig(status, "state", "waiting"):
        return f": {waiting.get('reason', 'waiting')}. {waiting.get('message', '')}".rstrip()
    return ", which is running." if "running" in status.get("state", {}) else "."
