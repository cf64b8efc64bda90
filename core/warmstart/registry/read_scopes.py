"""Other tenants' parts of a store, whose Validated entries a caller may read and never write."""

from collections.abc import Sequence

from warmstart.model.records import Generation, Record
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.rules import lifecycle


class ReadScopes:
    """Looks for Validated generations, in the order of the scopes."""

    def __init__(self, registry: Registry, scopes: Sequence[Scope]) -> None:
        self._registry = registry
        self._scopes = scopes

    def validated(self, key: str, own: Record, avoid: Sequence[str] = ()) -> Generation | None:
        """The first one that has not failed the reader. `own` is the reader's record of the key."""
        now = self._registry.clock()
        for scope in self._scopes:
            record = self._registry.records.read(scope.record(key))
            found = record.validated if lifecycle.is_in_use(record, now) else None
            if found and found.id not in avoid and lifecycle.may_read(own, found.id, now):
                return found
        return None

    def holder(self, key: str, generation: str) -> Scope | None:
        """The scope in which that generation is the validated one, or from which it was removed since."""
        for scope in self._scopes:
            record = self._registry.records.read(scope.record(key))
            if generation in record.retired or (record.validated and record.validated.id == generation):
                return scope
        return None
