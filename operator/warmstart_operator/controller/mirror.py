"""Mirrors a store's entries as CompileCacheEntries. The bucket stays the source of truth."""

import hashlib
from collections.abc import Sequence

import msgspec
from rich.filesize import decimal

from warmstart.model import keys
from warmstart.registry.catalog import EntryView
from warmstart.registry.paths import SHARED_SCOPE
from warmstart_operator.api.crds import ENTRIES, GROUP, VERSION, EntrySpec
from warmstart_operator.caches import Cache
from warmstart_operator.kube.client import Json, Kube, KubeError, dig
from warmstart_operator.settings import Settings

_DIGEST = f"{GROUP}/digest"
_CACHE_UID = f"{GROUP}/cache-uid"


def mirror(kube: Kube, settings: Settings, cache: Cache, views: Sequence[EntryView]) -> None:
    listed = kube.items(
        ENTRIES, None, metadata_only=True, labelSelector=f"{_CACHE_UID}={cache.body['metadata']['uid']}"
    )
    existing = {
        (each["metadata"]["namespace"], each["metadata"]["name"]): dig(each, "metadata", "annotations", _DIGEST) or ""
        for each in listed
    }
    absent: set[str] = set()
    for view in views:
        namespace = settings.namespace if view.namespace == SHARED_SCOPE else view.namespace
        name = f"{cache.name[:200].rstrip('.-')}-{view.key[: keys.SHORT]}"
        known, digest = (
            existing.pop((namespace, name), None),
            hashlib.sha256(msgspec.json.encode(view)).hexdigest()[:16],
        )
        if known == digest or namespace in absent:
            continue
        body = _entry(cache, view, name, digest)
        try:
            if known is not None or kube.create(ENTRIES, namespace, body) is None:
                kube.patch(ENTRIES, namespace, name, body)
        except KubeError as error:
            if error.status not in (403, 404):
                raise
            absent.add(namespace)  # It is another cluster's namespace, or on its way out.
    for namespace, name in existing:
        kube.delete(ENTRIES, namespace, name)


def _entry(cache: Cache, view: EntryView, name: str, digest: str) -> Json:
    uid, version = cache.body["metadata"]["uid"], f"{GROUP}/{VERSION}"
    return {
        "apiVersion": version,
        "kind": "CompileCacheEntry",
        "metadata": {
            "name": name,
            "labels": {_CACHE_UID: uid},
            "annotations": {_DIGEST: digest},
            "ownerReferences": [{"apiVersion": version, "kind": "CompileCache", "name": cache.name, "uid": uid}],
        },
        "spec": msgspec.to_builtins(EntrySpec(cache.name, view.key)),
        "status": {**msgspec.to_builtins(view), "displaySize": decimal(view.size)},
    }
