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
from warmstart_operator.api.crds import ENTRIES, GROUP, VERSION, EntrySpec, EntryStatus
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
        # Namespaces that take no objects: they are being deleted, or exist only in another cluster.
        self._absent: set[str] = set()
        self._relist_at = 0.0

    def replace_all(self, views: Iterable[EntryView]) -> None:
        if time.monotonic() >= self._relist_at:
            self._relist()
        surplus = set(self._digests)
        for view in views:
            surplus.discard(place := self._place(view))
            if place[0] not in self._absent:
                self.put(view)
        for place in surplus:
            self._kube.delete(ENTRIES, *place)
            del self._digests[place]

    def put(self, view: EntryView) -> None:
        place, digest = self._place(view), hashlib.sha256(msgspec.json.encode(view)).hexdigest()[:16]
        if self._digests.get(place) == digest:
            return
        body = self._entry(view, place[1], digest)
        try:
            patched = place in self._digests and self._overwrite(place, body)
            if not patched and self._kube.create(ENTRIES, place[0], body) is None:
                self._overwrite(place, body)
        except KubeError as error:
            if error.status in (403, 404):
                self._absent.add(place[0])
                return
            if error.status not in _INVALID:
                raise
            log.warning("could not write the CompileCacheEntry %s/%s: %s", *place, error)
        self._digests[place] = digest
        self._absent.discard(place[0])

    def remove(self, view: EntryView) -> None:
        self._kube.delete(ENTRIES, *self._place(view))
        self._digests.pop(self._place(view), None)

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
        self._absent, self._relist_at = set(), time.monotonic() + _RELIST_SECONDS

    def _place(self, view: EntryView) -> tuple[str, str]:
        namespace = self._settings.namespace if view.namespace == SHARED_SCOPE else view.namespace
        kind = "" if view.kind == CACHE else f"{view.kind}-"
        return namespace, f"{self._cache[:200].rstrip('.-')}-{kind}{view.key[: keys.SHORT]}"

    def _entry(self, view: EntryView, name: str, digest: str) -> Json:
        version = f"{GROUP}/{VERSION}"
        owner = {"apiVersion": version, "kind": "CompileCache", "name": self._cache, "uid": self._uid}
        return {
            "apiVersion": version,
            "kind": "CompileCacheEntry",
            "metadata": {
                "name": name,
                "labels": {_CACHE_UID: self._uid, names.KEY_START: view.key[: names.KEY_START_LENGTH]},
                "annotations": {_DIGEST: digest},
                "ownerReferences": [owner],
            },
            "spec": msgspec.to_builtins(EntrySpec(self._cache, view.key)),
            "status": msgspec.to_builtins(EntryStatus(**msgspec.structs.asdict(view), display_size=decimal(view.size))),
        }
