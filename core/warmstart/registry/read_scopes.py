"""Other tenants' parts of a store, whose Validated entries a caller may read and never write."""

from collections.abc import Sequence

from warmstart.model.records import Generation, Record
from warmstart.registry.paths import Scope
from warmstart.registry.signed_documents import Documents


class ReadScopes:
    """Looks for Validated generations, in the order of the scopes."""

    def __init__(self, records: Documents[Record], scopes: Sequence[Scope]) -> None:
        self._records = records
        self._scopes = scopes

    def validated(self, key: str, avoid: Sequence[str] = ()) -> Generation | None:
        found = (self._validated_in(scope, key) for scope in self._scopes)
        return next((each for each in found if each and each.id not in avoid), None)

    def holder(self, key: str, generation: str) -> Scope | None:
        """The scope in which that generation is the validated one."""
        for scope in self._scopes:
            if (found := self._validated_in(scope, key)) and found.id == generation:
                return scope
        return None

    def _validated_in(self, scope: Scope, key: str) -> Generation | None:
        record = self._records.read(scope.record(key))
        return None if record.held else record.validated
