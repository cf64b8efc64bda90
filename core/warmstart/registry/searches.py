"""Searches through all of a scope's records, shared between the pods of a burst."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

from warmstart.model.records import Record
from warmstart.registry.catalog import Catalog
from warmstart.registry.paths import Scope

T = TypeVar("T")
# Fewer records are cheap to list for each search.
_MANY_RECORDS = 50
_REUSE_SECONDS = 5


class _Listing(NamedTuple):
    records: Mapping[str, Record]
    # When it began and ended.
    at: float
    done_at: float
    results: dict[Hashable, Any]


class Searches:
    """Runs one search at a time in each scope. In a large one, a listing and its results serve for some seconds."""

    def __init__(self, catalog: Catalog, clock: Callable[[], float]) -> None:
        self._catalog = catalog
        self._clock = clock
        self._locks: dict[Scope, threading.Lock] = defaultdict(threading.Lock)
        self._latest: dict[Scope, _Listing] = {}

    def run(self, scope: Scope, name: Hashable, search: Callable[[Mapping[str, Record], float], T]) -> T:
        """Runs a search, or reuses a recent result.

        `search` gets the records, and the time at which they held. Searches of one name give one result.
        """
        with self._locks[scope]:
            listing, now = self._latest.get(scope), self._clock()
            if listing is None or len(listing.records) < _MANY_RECORDS or now > listing.done_at + _REUSE_SECONDS:
                listing = self._latest[scope] = _Listing(self._catalog.records(scope), now, self._clock(), {})
            if name not in listing.results:
                listing.results[name] = search(listing.records, listing.at)
            result: T = listing.results[name]
            return result
