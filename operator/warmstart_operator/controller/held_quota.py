"""Tells whether agents hold the quota that a workload's next pod needs."""

from collections import Counter
from decimal import Decimal

from warmstart_operator.api import names
from warmstart_operator.injection.pod_patch import without_agent
from warmstart_operator.kube import pods, quotas, resources
from warmstart_operator.kube.client import Json, Kube, dig

_REMEDY = "Raise the quota, or delete the pods that have an agent: their replacements leave room for every replica."


def explain(kube: Kube, namespace: str, resource: str, name: str) -> str:
    """A message if the next pod is refused only because of the namespace's agents, or else an empty string."""
    found = list(kube.items("resourcequotas", namespace))
    template = dig(kube.get(resource, namespace, name), "spec", "template") if found else None
    if not template:
        return ""
    active = "status.phase!=Succeeded,status.phase!=Failed"
    injected = list(kube.items("pods", namespace, labelSelector=f"{names.INJECTED}=true", fieldSelector=active))
    # A pod shows what admission adds to the template, such as a LimitRange's defaults.
    own = [pod for pod in injected if pods.labels(template).items() <= pods.labels(pod).items()]
    newest = max(own, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
    needed = (quotas.usage(without_agent(newest["spec"])) if newest else {}) | quotas.usage(template["spec"])
    causes = []
    for quota in quotas.applying(found, template["spec"]):
        held = _held(quota, injected)
        for counted, left in quotas.left(quota).items():
            if needed.get(counted, 0) > left + held[counted]:
                return ""
            if needed.get(counted, 0) > left:
                amount = resources.quantity(counted.partition(".")[2] or counted, Decimal(held[counted]))
                causes.append(f"{amount} of {counted} in the ResourceQuota {quota['metadata']['name']}")
    if not causes:
        return ""
    return f"Its next pod does not fit, because warmstart's agents hold {' and '.join(causes)}. {_REMEDY}"


def _held(quota: Json, injected: list[Json]) -> Counter[str]:
    held: Counter[str] = Counter()
    for pod in injected:
        if pod["spec"].get("initContainers") and quotas.applying([quota], pod["spec"]):
            held.update(quotas.usage(pod["spec"]))
            held.subtract(quotas.usage(without_agent(pod["spec"])))
    return held
