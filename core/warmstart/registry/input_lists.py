"""The lists of what engines load after their key is measured, which a start needs before it can ask for a cache."""

from collections.abc import Sequence
from itertools import chain

from warmstart.model import keys
from warmstart.model.messages import MAX_INPUTS
from warmstart.model.records import InputList
from warmstart.registry.paths import HINTS, Scope
from warmstart.registry.registry import Registry

_HINTS_KEPT = 1500


def read(registry: Registry, scopes: Sequence[Scope], configuration: str) -> list[str]:
    """The union of the scopes' lists for a configuration, or for HINTS. It takes one read for each scope."""
    return _union(*(registry.inputs.read(scope.inputs(configuration)).inputs for scope in scopes))


def add(registry: Registry, scope: Scope, factors: keys.Factors, inputs: list[str]) -> None:
    """Adds to the configuration's list. The scope's hints get the names of all the code, and no paths."""
    if not inputs:
        return
    configuration, hints = (
        keys.configuration(factors),
        dict.fromkeys(filter(str.isidentifier, (*keys.code(factors), *inputs))),
    )

    def newest_last(known: InputList) -> InputList:
        return InputList([*(name for name in known.inputs if name not in hints), *hints][-_HINTS_KEPT:])

    registry.inputs.change(scope.inputs(configuration), lambda known: InputList(_union(known.inputs, inputs)))
    registry.inputs.change(scope.inputs(HINTS), newest_last)


def _union(*lists: list[str]) -> list[str]:
    return list(dict.fromkeys(chain(*lists)))[:MAX_INPUTS]
