"""What a pod takes of its namespace's ResourceQuotas. Pure functions."""

from collections.abc import Iterable
from decimal import Decimal

from warmstart_operator.kube import resources
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.resources import Amounts


def applying(quotas: Iterable[Json], spec: Json) -> list[Json]:
    """The quotas whose scopes match the pod."""
    return [quota for quota in quotas if all(_matches(term, spec) for term in _terms(quota))]


def usage(spec: Json) -> Amounts:
    """Returns what the pod takes, under each name that a quota may have for a resource."""
    overhead = resources.amounts(spec.get("overhead"))
    requests, limits = (
        {name: amount + overhead.get(name, 0) for name, amount in resources.of_pod(spec, kind).items()}
        for kind in resources.KINDS
    )
    requests = overhead | limits | requests  # A limit is also the request, where there is none.
    return {
        **dict.fromkeys(("pods", "count/pods"), Decimal(1)),
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{name}": amount for name, amount in limits.items()},
    }


def left(quota: Json) -> Amounts:
    hard, used = resources.amounts(dig(quota, "spec", "hard")), resources.amounts(dig(quota, "status", "used"))
    return {name: amount - used.get(name, 0) for name, amount in hard.items()}


def _terms(quota: Json) -> list[Json]:
    scopes = [{"scopeName": name, "operator": "Exists"} for name in dig(quota, "spec", "scopes") or []]
    return [*scopes, *(dig(quota, "spec", "scopeSelector", "matchExpressions") or [])]


def _matches(term: Json, spec: Json) -> bool:
    """A scope that is not known here counts as a match."""
    if term["scopeName"] == "PriorityClass":
        name = spec.get("priorityClassName")
        is_listed = name in (term.get("values") or [])
        return {"In": is_listed, "NotIn": not is_listed, "Exists": bool(name)}.get(term["operator"], not name)
    ends, is_best_effort = spec.get("activeDeadlineSeconds") is not None, resources.qos_class(spec) == "BestEffort"
    scopes = {"Terminating": ends, "BestEffort": is_best_effort}
    return (scopes | {f"Not{scope}": not holds for scope, holds in scopes.items()}).get(term["scopeName"], True)
