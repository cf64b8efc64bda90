"""What can be said of a pod that has reported no start."""

from typing import Any

from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome
from warmstart_cli.output import duration
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import dig


def of(pod: dict[str, Any]) -> StartSummary | str:
    """Returns the skipped start of a pod that has no agent, or else a sentence on where the pod is."""
    if names.CACHE not in pods.annotations(pod):
        return f"It has no agent, because it lacks the annotation {names.CACHE}. Add that to its pod template."
    if skip := start_status.skip_of(pod):
        return StartSummary(Outcome.SKIPPED, skip.reason, skip.message)
    scheduled = pods.condition(pod, "PodScheduled")
    if not pod["spec"].get("nodeName"):
        return f"It has no node yet. {scheduled.get('message', '')}".rstrip()
    for container in pod["spec"].get("initContainers") or []:
        status = pods.container_status(pod, container["name"])
        is_sidecar = container.get("restartPolicy") == "Always"
        if not (status.get("started") if is_sidecar else dig(status, "state", "terminated", "exitCode") == 0):
            return f"It is in Init, and waits for the container {container['name']}{_state(status)}"
    engine = pods.engine(pod).get("name")
    link = "has reached" if names.CONNECTED in pods.annotations(pod) else "has not reached"
    state = _state(pods.container_status(pod, engine))
    if phase := start_status.phase_of(pod):
        doing = f"has been {phase[0]} for {duration(phase[1])}"
        return f"Its agent {link} the gateway. The engine in the container {engine} {doing}."
    return f"Its agent {link} the gateway. No start has finished in the container {engine}{state}"


def _state(status: dict[str, Any]) -> str:
    if ended := dig(status, "state", "terminated"):
        return f", which ended with code {ended['exitCode']}."
    if waiting := dig(status, "state", "waiting"):
        return f": {waiting.get('reason', 'waiting')}. {waiting.get('message', '')}".rstrip()
    return ", which is running." if "running" in status.get("state", {}) else "."
