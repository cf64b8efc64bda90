"""Takes borrowers out of use with their lenders."""

from contextlib import suppress

from warmstart.errors import UNUSABLE_DOCUMENT
from warmstart.model.records import Record
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.rules import borrowing


def recall(registry: Registry, scope: Scope, *, deleted: str = "", expected: str = "") -> list[str]:
    """Discards every generation in the scope that holds a withdrawn lender's kernels, and returns their keys.

    The key `deleted` counts as withdrawn, and so does the key `expected` if it has no record. It may be repeated.
    """
    records, now = registry.catalog.records(scope), registry.clock()
    gone = Record(withdrawn_at=now)
    records = {expected: gone, **records, deleted: gone}
    recalled = []
    for key, listed in records.items():
        if borrowing.recall(listed, records, now) is not listed:
            with suppress(*UNUSABLE_DOCUMENT):
                registry.records.change(scope.record(key), lambda record: borrowing.recall(record, records, now))
                recalled.append(key)
    return recalled
