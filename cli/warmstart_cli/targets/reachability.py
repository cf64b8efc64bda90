"""Tries the gateway and the store from a namespace's pods, since network policies tell pods apart by their labels."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec

from warmstart.admin.actions import Finding
from warmstart.errors import WarmstartError
from warmstart_cli.targets import pending_status, pod_exec
from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, Kube

_MOST_WORKLOADS = 16
_START_SECONDS = 90
_REMEDY = "Allow that egress, and DNS, in the namespace's NetworkPolicies; deploy/examples/egress.yaml shows how."


def examine(kube: Kube, namespace: str, cache: str, image: str) -> list[Finding]:
    """Tries both from a pod of each workload. `cache` and `image` are for a pod of its own, if no agent runs there."""
    listed = kube.items("pods", namespace, labelSelector=f"{names.INJECTED}=true")
    by_workload = {pods.workload(pod): pod for pod in listed if _has_agent(pod)}
    chosen = sorted(by_workload)[:_MOST_WORKLOADS]
    with ThreadPoolExecutor(4) as pool:
        found = [each for tried in pool.map(lambda name: _try(kube, by_workload[name], name), chosen) for each in tried]
    return found or _with_own_pod(kube, namespace, cache, image)


def _has_agent(pod: Json) -> bool:
    return bool(pods.container_status(pod, names.AGENT).get("started")) and not pods.is_leaving(pod)


def _try(kube: Kube, pod: Json, whose: str) -> list[Finding]:
    try:
        printed, errors = pod_exec.execute(
            kube, pod, names.AGENT, ["python", "-m", "warmstart_agent.gateway.connectivity_check"]
        )
        if "No module named" in errors:  # Its agent is of another release.
            return []
        faults = msgspec.json.decode(printed or "null", type=dict[str, str])
    except (WarmstartError, ValueError) as error:
        return [Finding(f"gateway from {whose}", False, f"it could not be tried: {error}")]
    return [
        Finding(f"{what} from {whose}", not fault, fault or "it answers", _REMEDY if fault else "")
        for what, fault in faults.items()
    ]


def _with_own_pod(kube: Kube, namespace: str, cache: str, image: str) -> list[Finding]:
    name, check = f"warmstart-doctor-{secrets.token_hex(3)}", f"a new pod in {namespace}"
    try:
        kube.create("pods", namespace, _own_pod(name, cache, image))
        deadline = time.monotonic() + _START_SECONDS
        while (pod := kube.get("pods", namespace, name)) and not _has_agent(pod):
            if start_status.skip_of(pod) or time.monotonic() > deadline:
                status = pending_status.of(pod)
                raise WarmstartError(status if isinstance(status, str) else status.message)
            time.sleep(0.5)
        return _try(kube, pod, check) if pod else [Finding(check, False, "it was deleted before it could be asked")]
    except WarmstartError as error:
        return [Finding(check, False, str(error))]
    finally:
        with suppress(WarmstartError):  # Left alone, it ends at its deadline.
            kube.delete("pods", namespace, name)


def _own_pod(name: str, cache: str, image: str) -> Json:
    container = {
        "name": "idle",
        "image": image,
        "command": ["sleep", str(2 * _START_SECONDS)],
        "env": [{"name": "PYTHONPATH", "value": ""}],
        "resources": {"limits": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": 2 * _START_SECONDS,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    return {"metadata": {"name": name, "annotations": {names.CACHE: cache}}, "spec": spec}
