"""Reads a cluster's CompileCacheEntries, and changes their entries through CompileCacheRequests."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import asdict

from warmstart.admin.actions import Change
from warmstart.errors import WarmstartError
from warmstart.registry.catalog import EntrySummary, EntryView
from warmstart_cli.output import note
from warmstart_operator.api import names
from warmstart_operator.api.crds import (
    ENTRIES,
    GROUP,
    MOST_REQUESTED,
    REQUESTS,
    VERSION,
    Listed,
    Requested,
    RequestSpec,
)
from warmstart_operator.kube import start_status
from warmstart_operator.kube.client import Json, Kube, KubeError, dig

E = TypeVar("E", bound=EntrySummary)
_REQUEST_SECONDS = 120


class Place(NamedTuple):
    """An entry's CompileCache, and the namespace of its CompileCacheEntry."""

    cache: str
    namespace: str


class Mirrored:
    """The entries of one namespace, or of all for None."""

    def __init__(self, kube: Kube, namespace: str | None, cache: str) -> None:
        self._kube = kube
        self._namespace = namespace
        self._cache = cache
        # By the identity of each entry that was returned.
        self._places: dict[int, tuple[EntrySummary, Place]] = {}

    def summaries(self, prefix: str) -> list[EntrySummary]:
        return self._list(prefix, lambda listed, _: listed.entry, metadata_only=True)

    def entries(self, prefix: str) -> list[EntryView]:
        return self._list(prefix, lambda _, body: msgspec.convert(body.get("status"), EntryView), metadata_only=False)

    def place_of(self, entry: EntrySummary) -> Place:
        return self._places[id(entry)][1]

    def change(self, entries: Sequence[EntrySummary], change: Change) -> list[str]:
        """Returns each entry's error, or an empty string."""
        groups, errors = defaultdict[Place, list[EntrySummary]](list), dict[int, str]()
        for entry in entries:
            groups[self.place_of(entry)].append(entry)
        for place, group in groups.items():
            for part in (group[at : at + MOST_REQUESTED] for at in range(0, len(group), MOST_REQUESTED)):
                errors |= dict(zip(map(id, part), self._request(place, part, change), strict=True))
        return [errors[id(entry)] for entry in entries]

    def _request(self, place: Place, entries: list[EntrySummary], change: Change) -> list[str]:
        wanted = [Requested(each.key, each.kind, each.namespace) for each in entries]
        spec = msgspec.to_builtins(RequestSpec(**asdict(change), cache=place.cache, entries=wanted))
        body = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "CompileCacheRequest", "spec": spec}
        try:
            made = self._kube.create(
                REQUESTS, place.namespace, {**body, "metadata": {"generateName": f"{change.action}-"}}
            )
        except KubeError as error:
            remedies = {403: f"this needs the role `edit` in {place.namespace}", 404: "apply this release's CRDs"}
            return [f"{error}; {remedies.get(error.status, 'run the command again')}"] * len(entries)
        name, deadline = dig(made, "metadata", "name"), time.monotonic() + _REQUEST_SECONDS + len(entries)
        try:
            while time.monotonic() < deadline:
                if errors := dig(self._kube.get(REQUESTS, place.namespace, name), "status", "errors"):
                    return list(errors)
                time.sleep(0.05 if time.monotonic() < deadline - _REQUEST_SECONDS + 2 else 0.5)
            return ["the controller did not answer; `warmstart doctor` says whether it runs"] * len(entries)
        finally:
            with suppress(KubeError):
                self._kube.delete(REQUESTS, place.namespace, name)

    def _list(self, prefix: str, read: Callable[[Listed, Json], E], *, metadata_only: bool) -> list[E]:
        """Lists each entry once. Of CompileCaches that share a store, it prefers one that writes."""
        found: dict[tuple[str, ...], tuple[E, Place]] = {}
        start, unreadable = prefix.lower()[: names.KEY_START_LENGTH], 0
        has_label = len(start) == names.KEY_START_LENGTH and start.isascii() and start.isalnum()
        for body in self._objects([f"{names.KEY_START}={start}"] * has_label, metadata_only):
            listed = start_status.read(body, names.SUMMARY, Listed)
            unreadable += listed is None
            if listed and self._cache in ("", listed.cache) and listed.entry.key.startswith(prefix.lower()):
                identity = listed.store, listed.entry.namespace, listed.entry.kind, listed.entry.key
                if listed.writes or identity not in found:
                    try:
                        found[identity] = read(listed, body), Place(listed.cache, body["metadata"]["namespace"])
                    except msgspec.ValidationError:
                        unreadable += 1
        if has_label and not found:
            unreadable += sum(1 for _ in self._objects([f"!{names.KEY_START}"], metadata_only=True))
        if unreadable:
            why = f"{unreadable} of the {ENTRIES} cannot be read, as another release's controller wrote them"
            why += "; upgrade the chart and the command line together, and see that each CompileCache is Ready"
            if not found:
                raise WarmstartError(why)
            note(why)
        self._places |= {id(entry): (entry, place) for entry, place in found.values()}
        return [entry for entry, _ in found.values()]

    def _objects(self, labels: list[str], metadata_only: bool) -> Iterator[Json]:
        def items(namespace: str | None, *more: str) -> Iterator[Json]:
            # Only the API server's cache, which version 0 asks for, answers without decoding every object.
            version = "0" * (metadata_only or bool(labels or more))
            query = {"labelSelector": ",".join([*labels, *more]), "resourceVersion": version}
            return self._kube.items(ENTRIES, namespace, metadata_only=metadata_only, **query)

        try:
            yield from items(self._namespace)
        except KubeError as error:
            if error.status != 404:
                raise
            raise WarmstartError(f"this cluster has no {ENTRIES}, so warmstart is not installed") from error
        if self._namespace:
            with suppress(KubeError):  # Those of a deleted namespace lie in the operator's, which a team cannot read.
                yield from items(None, f"{names.ABSENT_NAMESPACE}={self._namespace}")
