"""Whether a namespace's limits leave room for what injection adds. Pure functions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from warmstart_operator.kube import quotas, resources
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.resources import amounts, quantity


@dataclass(frozen=True)
class NamespaceLimits:
    """A namespace's LimitRanges and ResourceQuotas, as a pod is admitted."""

    ranges: Sequence[Json] = ()
    quotas: Sequence[Json] = ()
    # How many pods like this one its controller has yet to create, this one included.
    pods_to_come: int = 1

    def rules(self, owner: str, rule: str) -> list[tuple[str, str, Decimal]]:
        """Each `max`, `min` or the like for a `Container` or a `Pod`: the LimitRange, the resource and the amount."""
        return [
            (each["metadata"]["name"], name, amount)
            for each in self.ranges
            for item in dig(each, "spec", "limits") or []
            if item["type"] == owner
            for name, amount in amounts(item.get(rule)).items()
        ]


def obstacle(plain: Json, injected: Json, limits: NamespaceLimits) -> str:
    """What allows the plain pod's spec and refuses the injected one, or takes the room of a later replica."""
    try:
        refused_anyway = set(_broken_rules(plain, limits))
    except ValueError:  # It is a template with a placeholder for a quantity.
        return ""
    broken = [rule for rule in _broken_rules(injected, limits) if rule not in refused_anyway]
    return next(iter(broken), "") or next(_quotas_exceeded(plain, injected, limits), "")


def _broken_rules(spec: Json, limits: NamespaceLimits) -> Iterator[str]:
    containers = [*spec["containers"], *(spec.get("initContainers") or [])]
    parts = [
        ("Container", amounts(dig(each, "resources", "requests")), amounts(dig(each, "resources", "limits")))
        for each in containers
    ]
    for owner, asked, most in [*parts, ("Pod", resources.of_pod(spec, "requests"), resources.of_pod(spec, "limits"))]:
        for source, name, amount in limits.rules(owner, "max"):
            if max(asked.get(name, 0), most.get(name, 0)) > amount:
                yield f"the LimitRange {source} allows a {owner.lower()} {quantity(name, amount)} of {name}"
        for source, name, amount in limits.rules(owner, "min"):
            if asked.get(name, 0) < amount:
                yield f"the LimitRange {source} demands {quantity(name, amount)} of {name} for a {owner.lower()}"
        for source, name, ratio in limits.rules(owner, "maxLimitRequestRatio"):
            if most.get(name, 0) > ratio * asked.get(name, 0):
                yield f"the LimitRange {source} allows a {owner.lower()} {ratio} times the {name} that it requests"
    for kind in resources.KINDS:
        needed = resources.of_containers(spec, "requests")
        for name, amount in amounts(dig(spec, "resources", kind)).items():
            own = (most.get(name, 0) for _, _, most in parts if kind == "limits")
            if max([needed.get(name, 0), *own]) > amount:
                yield f"the pod's own `resources` hold {quantity(name, amount)} of {name}"


def _quotas_exceeded(plain: Json, injected: Json, limits: NamespaceLimits) -> Iterator[str]:
    before, after = quotas.usage(plain), quotas.usage(injected)
    room = [
        (quota["metadata"]["name"], name, left)
        for quota in quotas.applying(limits.quotas, injected)
        for name, left in quotas.left(quota).items()
    ]
    count = max(
        min([limits.pods_to_come, *(int(left / before[name]) for _, name, left in room if before.get(name))]), 0
    )
    for source, name, left in room:
        # Where replicas wait for this resource, any that an agent takes may be the room of one.
        wanted = limits.pods_to_come if limits.pods_to_come * before.get(name, 0) > left else count
        if after.get(name, 0) > before.get(name, 0) and count and wanted * after[name] > left:
            resource = name.partition(".")[2] or name
            yield (
                f"the ResourceQuota {source} has {quantity(resource, max(left, Decimal(0)))} of {name} left, "
                f"and {wanted} such pod{'s' * (wanted > 1)} would take {quantity(resource, wanted * after[name])}"
            )
