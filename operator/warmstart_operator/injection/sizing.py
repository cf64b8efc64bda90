"""The requests and limits of the containers that injection adds. Pure functions."""

import re
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from warmstart.errors import RefusedError
from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.kube import pods, quotas, resources
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.resources import Amounts

_DISK = "ephemeral-storage"
# For a limit that the pod must have and the chart does not set.
_USUAL_LIMITS = resources.amounts({"cpu": "500m", "memory": "256Mi"})
# With less the agent would be slow, or have no room for a large cache.
_LEAST_LIMITS = resources.amounts({"cpu": "100m", "memory": "128Mi"})
_FATAL_MEMORY = Decimal(64 << 20)
_RECORDER_DISK = Decimal(64 << 20)
_QUANTITY = re.compile(r"(\d{1,15}(\.\d{1,9})?)([mkMG]|[KMG]i)?", re.ASCII)
_Resource = Literal["cpu", "memory", "ephemeral-storage"]


class _Asked(Struct, forbid_unknown_fields=True):
    requests: dict[_Resource, str | int | float] = {}
    limits: dict[_Resource, str | int | float] = {}


class Size(NamedTuple):
    """The `resources` of the agent, and of the init container that records PYTHONPATH."""

    agent: Json
    recorder: Json


def sizes(pod: Json, engine: Json, usual: Json, cache_bytes: int, limits: NamespaceLimits) -> list[Size]:
    """The size that is wanted, then the smallest that works. Both keep the pod's QoS class."""
    spec, (own_requests, own_limits) = pod["spec"], _annotated(pod)
    qos, requests, most = resources.qos_class(spec), Amounts(), Amounts()
    if qos != "BestEffort" and not spec.get("resources"):
        requests, most = (resources.amounts(usual.get(kind)) for kind in resources.KINDS)
        # A ResourceQuota may demand each request and limit that the engine has.
        requests = {name: Decimal(0) for name in _USUAL_LIMITS if dig(engine, "resources", "requests", name)} | requests
        most = {name: limit for name, limit in _USUAL_LIMITS.items() if dig(engine, "resources", "limits", name)} | most
        counted = {name for quota in quotas.applying(limits.quotas, spec) for name in quotas.left(quota)}
        requests = {name: amount * counted.isdisjoint({name, f"requests.{name}"}) for name, amount in requests.items()}
    # The kubelet holds a pod's emptyDirs against the sum of its limits. A download may lie beside the cache in use.
    containers = [*spec["containers"], *(spec.get("initContainers") or [])]
    if any(dig(container, "resources", "limits", _DISK) for container in containers):
        most.setdefault(_DISK, Decimal(2 * cache_bytes))
    least = {name: min(limit, _LEAST_LIMITS.get(name, limit)) for name, limit in most.items()}
    is_guaranteed = qos == "Guaranteed" and not spec.get("resources")
    found = []
    # Where the pod has `resources` of its own, the agent can share those.
    no_requests = dict.fromkeys(requests | own_requests, Decimal(0)) | ({} if spec.get("resources") else own_requests)
    for asked, allowed in ((requests | own_requests, most | own_limits), (no_requests, least | own_limits)):
        small = {_DISK: _RECORDER_DISK} if _DISK in allowed else {}
        recorder = _within({**asked, **dict.fromkeys(small, Decimal(0))}, allowed | small, limits, is_guaranteed)
        found.append(Size(_within(asked, allowed, limits, is_guaranteed), recorder))
    return found


def _within(requests: Amounts, most: Amounts, limits: NamespaceLimits, is_guaranteed: bool) -> Json:
    """Raises each amount to what the LimitRanges demand. Sets all that they would default, such as a GPU."""

    def rules(rule: str, name: str) -> list[Decimal]:
        return [amount for _, resource, amount in limits.rules("Container", rule) if resource == name]

    kinds = ("min", "max", "default", "defaultRequest", "maxLimitRequestRatio")
    ruled = {name for rule in kinds for _, name, _ in limits.rules("Container", rule)}
    found: Json = {"requests": {}, "limits": {}}
    for name in sorted({*requests, *most, *ruled}):
        request, limit = max([requests.get(name, Decimal(0)), *rules("min", name)]), most.get(name)
        if limit is None and any(rules(rule, name) for rule in ("max", "default", "maxLimitRequestRatio")):
            limit = _USUAL_LIMITS.get(name, Decimal(0))
        if limit is not None:
            limit = max(limit, request)
            request = max([request, *(limit / ratio for ratio in rules("maxLimitRequestRatio", name))])
            request = limit if is_guaranteed and name in _USUAL_LIMITS else request
            found["limits"][name] = resources.quantity(name, limit)
        found["requests"][name] = resources.quantity(name, request)
    return {kind: amounts for kind, amounts in found.items() if amounts}


def _annotated(pod: Json) -> tuple[Amounts, Amounts]:
    example = 'write JSON such as {"requests": {"cpu": "100m"}, "limits": {"memory": "512Mi"}}'
    try:
        asked = msgspec.json.decode(str(pods.annotations(pod).get(names.AGENT_RESOURCES, "{}"))[:1000], type=_Asked)
    except ValueError as error:
        raise RefusedError(f"{names.AGENT_RESOURCES} ({error}); {example}", Reason.BAD_ANNOTATION) from error
    for value in (*asked.requests.values(), *asked.limits.values()):
        if not _QUANTITY.fullmatch(str(value)):
            raise RefusedError(f"{names.AGENT_RESOURCES} has {value!r} as a quantity; {example}", Reason.BAD_ANNOTATION)
    requests, most = ({str(name): str(each) for name, each in part.items()} for part in (asked.requests, asked.limits))
    if resources.amounts(most).get("memory", _FATAL_MEMORY) < _FATAL_MEMORY:
        why = (
            f"{names.AGENT_RESOURCES} has a memory limit of {most['memory']}, and the agent cannot run with under 64Mi"
        )
        raise RefusedError(why, Reason.BAD_ANNOTATION)
    return resources.amounts(requests), resources.amounts(most)
