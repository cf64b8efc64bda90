"""Says how a new key differs from the stored ones."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.messages import Caller
from warmstart.model.records import Record
from warmstart.model.reports import Receipt, Report
from warmstart.reasons import Reason
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.rules import erasure, workload_history

_DIFFERENCES_KEPT = 20


def receipt_for(registry: Registry, scopes: Sequence[Scope], report: Report) -> Receipt:
    """The report's message. For a new key it names the factors that differ from the nearest entry's.

    `scopes` are the pod's own, and then those that it reads.
    """
    if report.reason is not Reason.NO_ENTRY or report.follow_up:
        return Receipt(report.message())

    def search(records: Mapping[str, Record], _: float) -> tuple[str, list[keys.Difference]] | None:
        others = {key: each.factors for key, each in records.items() if each.evidence and key != report.key}
        return _nearest(keys.relevant(report.factors, registry.policy.ignore_factors), others)

    nearest = [
        (scope, each) for scope in scopes if (each := registry.searches.run(scope, ("nearest", report.key), search))
    ]
    scope, found = min(nearest, key=lambda each: len(each[1][1]), default=(scopes[0], None))
    if found is None or not found[1]:
        return Receipt(report.message())
    name = f"{scope.name}/" * (scope != scopes[0]) + found[0][: keys.SHORT]
    detail = f"it differs from {name} in {keys.summarize(found[1])}"
    detail = "; ".join(filter(None, (detail, report.detail)))
    return Receipt(replace(report, detail=detail).message(), found[1][:_DIFFERENCES_KEPT])


def varying_factors(registry: Registry, scope: Scope, caller: Caller, factors: keys.Factors) -> str:
    """Names the factors that vary, if this workload's key has been new at too many starts in a row."""
    workload = registry.workloads.read(scope.series(caller, factors))
    if workload.novel <= workload_history.NOVEL_KEYS_PUBLISHED:
        return ""
    if workload_history.has_repeated(registry.usage.read(scope.usage(keys.key_of(factors)))):
        return ""

    def search(records: Mapping[str, Record], _: float) -> tuple[str, list[keys.Difference]] | None:
        stored = {key: each.factors for key, each in records.items() if each.factors}
        # The published keys may all have dropped out of the recent ones. Then every stored key is compared.
        return _nearest(factors, {key: stored[key] for key in workload.recent_keys if key in stored} or stored)

    found = registry.searches.run(scope, ("varying", keys.key_of(factors)), search)
    if not found or not found[1]:
        return ""
    names = ", ".join(difference.factor for difference in found[1][:8])
    return f"every start has a new key, varying in {names}. Make that constant, or list it in `ignoreFactors`"


def _nearest(ours: keys.Factors, others: Mapping[str, keys.Factors]) -> tuple[str, list[keys.Difference]] | None:
    def shown(factors: keys.Factors) -> keys.Factors:
        found = erasure.storable(factors)
        return keys.relevant(found, [keys.FactorName.SLOT]) if keys.FactorName.SLOT in found else found

    return keys.nearest(shown(ours), {key: shown(theirs) for key, theirs in others.items() if theirs})
