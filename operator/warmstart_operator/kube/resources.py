"""A pod's requests and limits, as Kubernetes adds them up. Pure functions."""

import math
from collections import Counter
from decimal import Decimal

from kubernetes.utils import parse_quantity

from warmstart_operator.kube.client import Json, dig

Amounts = dict[str, Decimal]
KINDS = ("requests", "limits")
_QOS_RESOURCES = ("cpu", "memory")


def amounts(quantities: Json | None) -> Amounts:
    return {name: parse_quantity(quantity) for name, quantity in (quantities or {}).items()}


def quantity(name: str, amount: Decimal) -> str:
    """Spells an amount as Kubernetes does, rounded up to what that can hold."""
    if name == "cpu" and amount % 1:
        return f"{math.ceil(amount * 1000)}m"
    whole = math.ceil(amount)
    unit, size = next(((u, s) for u, s in (("Gi", 1 << 30), ("Mi", 1 << 20)) if whole and whole % s == 0), ("", 1))
    return f"{whole // size}{unit}"


def of_containers(spec: Json, kind: str) -> Amounts:
    """The most that run at once: all containers with the native sidecars, or an init container with those before it."""
    running: Counter[str] = Counter()
    moments = []
    for container in spec.get("initContainers") or []:
        moments.append(running.copy())
        moments[-1].update(amounts(dig(container, "resources", kind)))
        running = moments[-1].copy() if container.get("restartPolicy") == "Always" else running
    for container in spec["containers"]:
        running.update(amounts(dig(container, "resources", kind)))
    moments.append(running)
    return {name: Decimal(max(moment[name] for moment in moments)) for name in set().union(*moments)}


def of_pod(spec: Json, kind: str) -> Amounts:
    return of_containers(spec, kind) | amounts(dig(spec, "resources", kind))


def qos_class(spec: Json) -> str:
    containers = [*spec["containers"], *(spec.get("initContainers") or [])]
    pairs = [
        (_amount(owner, "requests", name), _amount(owner, "limits", name))
        for owner in ([spec] if spec.get("resources") else containers)
        for name in _QOS_RESOURCES
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(limit and request in (None, limit) for request, limit in pairs) else "Burstable"


def _amount(owner: Json, kind: str, name: str) -> object:
    given = dig(owner, "resources", kind, name)
    try:
        return None if given is None else parse_quantity(given)
    except ValueError:
        return given  # A placeholder in a template.
