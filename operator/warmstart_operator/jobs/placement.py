"""Carries a server's rules of placement over to its copy, whose pods have other labels. Pure functions."""

from collections.abc import Sequence

from warmstart_operator.api import names
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def make_exclusive(pod: Json, label: str, topology: str) -> None:
    """Puts the pods with this value of the label into one domain, which no pod with another value is in."""
    own = [pods.labels(pod)[label]]
    _require(pod["spec"], "podAffinity", topology, [{"key": label, "operator": "In", "values": own}])
    others: list[Json] = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": own}]
    _require(pod["spec"], "podAntiAffinity", topology, others)


def carry_over(spec: Json, peers: Sequence[Json], own: str) -> None:
    """Makes each rule that selects some of the server's pods select their copies. An anti-affinity selects both."""

    def for_copy(term: Json) -> Json | None:
        chosen = [member(pod) for pod in peers if _selects(term.get("labelSelector"), pods.labels(pod))]
        members = {"key": names.MEMBER, "operator": "In", "values": chosen}
        kept = {name: value for name, value in term.items() if name not in ("matchLabelKeys", "mismatchLabelKeys")}
        selector = {"matchLabels": {names.COPY: own}, "matchExpressions": [members]}
        return {**kept, "labelSelector": selector} if chosen else None

    def preference_for_copy(preference: Json) -> Json | None:
        term = for_copy(preference.get("podAffinityTerm") or {})
        return term and {**preference, "podAffinityTerm": term}

    for name, translate in ((_REQUIRED, for_copy), (_PREFERRED, preference_for_copy)):
        if terms := dig(spec, "affinity", "podAffinity", name):
            terms[:] = [translate(term) or term for term in terms]
        if terms := dig(spec, "affinity", "podAntiAffinity", name):
            terms += list(filter(None, map(translate, terms)))
    if spreads := spec.get("topologySpreadConstraints"):
        spreads[:] = [for_copy(spread) or spread for spread in spreads]
    if spec.get("hostNetwork"):  # On a serving leader's node, the copy's leader would have that one's address.
        others: list[Json] = [{"key": names.INJECTED, "operator": "Exists"}]
        others += [{"key": names.COPY, "operator": "NotIn", "values": [own]}]
        _require(spec, "podAntiAffinity", "kubernetes.io/hostname", others, namespaceSelector={})


def member(pod: Json) -> str:
    return pods.member(pod) or "0"


def _require(spec: Json, kind: str, topology: str, expressions: list[Json], **more: Json) -> None:
    term = {"topologyKey": topology, "labelSelector": {"matchExpressions": expressions}, **more}
    rules = dig(spec, "affinity", kind) or {}
    spec["affinity"] = {
        **(spec.get("affinity") or {}),
        kind: {**rules, _REQUIRED: [*(rules.get(_REQUIRED) or []), term]},
    }


def _selects(selector: Json | None, labels: dict[str, str]) -> bool:
    def holds(expression: Json) -> bool:
        name, operator = expression.get("key", ""), expression.get("operator")
        is_in = labels.get(name) in (expression.get("values") or []) if operator in ("In", "NotIn") else name in labels
        return is_in == (operator in ("In", "Exists"))

    has_labels = selector is not None and (selector.get("matchLabels") or {}).items() <= labels.items()
    return has_labels and all(map(holds, dig(selector, "matchExpressions") or []))
