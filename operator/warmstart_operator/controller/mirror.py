"""Mirrors a store's entries as CompileCacheEntries. The bucket stays the source of truth."""

import hashlib
import logging
import time
from collections.abc import Iterable

import msgspec
from rich.filesize import decimal

from warmstart.model import keys
from warmstart.registry.catalog import CACHE, EntryView
from warmstart.registry.paths import SHARED_SCOPE
from warmstart_operator.api import names
from warmstart_operator.api.crds import ENTRIES, GROUP, VERSION, EntrySpec, EntryStatus, Listed
from warmstart_operator.caches import Cache
from warmstart_operator.kube.client import JSON_PATCH, Json, Kube, KubeError, dig
from warmstart_operator.settings import Settings

log = logging.getLogger("warmstart")

_DIGEST = f"{GROUP}/content"
_CACHE_UID = f"{GROUP}/cache-uid"
# How long it may take to put back a CompileCacheEntry that someone deleted.
_RELIST_SECONDS = 600
# The API server refuses this one object, so a retry is useless and must not hold up the other entries.
_INVALID = (400, 413, 422)


class Mirror:
    """The CompileCacheEntries of one CompileCache. It remembers what it wrote, and writes only what has changed."""

    def __init__(self, kube: Kube, settings: Settings, cache: str, uid: str) -> None:
        self._kube = kube
        self._settings = settings
        self._cache = cache
        self._uid = uid
        # By namespace and name.
        self._digests: dict[tuple[str, str], str] = {}
        # Namespaces that take no objects: they are deleted, or exist only in another cluster. Their entries are
        # mirrored in the operator's.
        self._absent: set[str] = set()
        # Those of them that were seen to be deleted, whose objects may not be gone yet.
        self._gone: set[str] = set()
        self._is_stale = False
        self._relist_at = 0.0

    def note_namespace(self, name: str, *, exists: bool) -> bool:
        """Returns whether entries must move, which the next `replace_all` then does. Any thread may call it."""
        must_move = name in self._absent if exists else any(place[0] == name for place in list(self._digests))
        self._is_stale |= must_move
        self._gone = self._gone - {name} if exists else self._gone | ({name} if must_move else set())
        return must_move

    def replace_all(self, cache: Cache, views: Iterable[EntryView]) -> None:
        if self._is_stale or time.monotonic() >= self._relist_at:
            self._is_stale = False
            self._relist()
        surplus = set(self._digests)
        for view in views:
            self.put(cache, view)
            surplus.discard(self._place(view))
        for place in surplus:
            self._kube.delete(ENTRIES, *place)
            del self._digests[place]

    def put(self, cache: Cache, view: EntryView) -> None:
        listed = msgspec.json.encode(Listed(view.summary(), cache.name, cache.store_id, cache.writes_to(view.scope)))
        place, digest = self._place(view), hashlib.sha256(msgspec.json.encode(view) + listed).hexdigest()[:16]
        if self._digests.get(place) == digest:
            return
        body = self._entry(view, place[1], {_DIGEST: digest, names.SUMMARY: listed.decode()})
        try:
            patched = place in self._digests and self._overwrite(place, body)
            if not patched and self._kube.create(ENTRIES, place[0], body) is None:
                self._overwrite(place, body)
        except KubeError as error:
            if error.status in (403, 404) and place[0] != self._settings.namespace:
                self._absent.add(place[0])
                self.put(cache, view)
                return
            if error.status not in _INVALID:
                raise
            log.warning("could not write the CompileCacheEntry %s/%s: %s", *place, error)
        self._digests[place] = digest

    def remove(self, view: EntryView) -> None:
        for place in {self._place(view), self._place(view, is_absent=True)}:
            self._kube.delete(ENTRIES, *place)
            self._digests.pop(place, None)

    def _overwrite(self, place: tuple[str, str], body: Json) -> bool:
        """Returns whether the object exists. A merge patch would keep the factors that `gc` has erased."""
        fields = {f"/metadata/{name}": value for name, value in body["metadata"].items() if name != "name"}
        fields |= {"/spec": body["spec"], "/status": body["status"]}
        patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        return self._kube.patch(ENTRIES, *place, patch, JSON_PATCH)

    def _relist(self) -> None:
        listed = self._kube.items(ENTRIES, None, metadata_only=True, labelSelector=f"{_CACHE_UID}={self._uid}")
        found = (each["metadata"] for each in listed)
        self._digests = {(each["namespace"], each["name"]): dig(each, "annotations", _DIGEST) or "" for each in found}
        self._absent, self._relist_at = set(self._gone), time.monotonic() + _RELIST_SECONDS

    def _place(self, view: EntryView, *, is_absent: bool = False) -> tuple[str, str]:
        kind = "" if view.kind == CACHE else f"{view.kind}-"
        name = f"{self._cache[:150].rstrip('.-')}-{kind}{view.key[: keys.SHORT]}"
        if view.namespace == SHARED_SCOPE:
            return self._settings.namespace, name
        is_absent = is_absent or view.namespace in self._absent
        return (self._settings.namespace, f"{name}.{view.namespace}") if is_absent else (view.namespace, name)

    def _entry(self, view: EntryView, name: str, annotations: dict[str, str]) -> Json:
        labels = {_CACHE_UID: self._uid, names.KEY_START: view.key[: names.KEY_START_LENGTH]}
        labels |= {names.ABSENT_NAMESPACE: view.namespace} if view.namespace in self._absent else {}
        version = f"{GROUP}/{VERSION}"
        owner = {"apiVersion": version, "kind": "CompileCache", "name": self._cache, "uid": self._uid}
        return {
            "apiVersion": version,
            "kind": "CompileCacheEntry",
            "metadata": {
                "name": name,
                "labels": labels,
                "annotations": annotations,
                "ownerReferences": [owner],
            },
            "spec": msgspec.to_builtins(EntrySpec(self._cache, view.key)),
            "status": msgspec.to_builtins(EntryStatus(**msgspec.structs.asdict(view), display_size=decimal(view.size))),
        }
