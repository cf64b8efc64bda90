"""Finds the key under which a registry keeps a cache: it goes past any record that it cannot trust or read."""

from collections.abc import Iterator

from warmstart.model import keys
from warmstart.registry.paths import SLOTS, Scope
from warmstart.registry.registry import Registry


def in_each(factors: keys.Factors) -> Iterator[keys.Factors]:
    """The factors of each slot, in order."""
    yield factors
    for slot in range(1, SLOTS):
        yield {**factors, keys.FactorName.SLOT.value: str(slot)}


def own_factors(registry: Registry, scope: Scope, measured: keys.Factors) -> keys.Factors:
    """The factors of the first slot whose record is absent or usable, or else of the last."""
    for factors in in_each(keys.relevant(measured, registry.policy.ignore_factors)):
        if not registry.records.read_with_problems(scope.record(keys.key_of(factors))).problem:
            break
    return factors
