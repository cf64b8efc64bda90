"""Watches what kopf does not: the gateway's objects, and the operator's own Secrets.

The Kubernetes client's informer lists, watches, and lists again after a gap. Its thread ends with the process.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

from kubernetes import informer

from warmstart_operator.kube.client import Json, Kube

# The informer itself connects again at once.
_PAUSE_SECONDS = 2


def objects(
    kube: Kube,
    resource: str,
    namespace: str | None,
    changed: Callable[[Json, bool], None],
    listed: Callable[[], None],
    name: str = "",
    metadata_only: bool = False,
) -> None:
    """Calls `changed` with each object and whether it still exists, and `listed` once it has had them all.

    Both run in the event loop. An empty `name` means all objects.
    """
    call, is_listed = asyncio.get_running_loop().call_soon_threadsafe, False

    def request(resource_version: str = "", watch: bool = False, **_: object) -> object:
        nonlocal is_listed
        if not watch:
            found = kube.listing(resource, namespace, name, metadata_only)
            version = SimpleNamespace(resource_version=found["metadata"]["resourceVersion"])
            return SimpleNamespace(items=found["items"], metadata=version)
        if not is_listed:
            is_listed = bool(call(listed))
        return kube.watch(resource, namespace, resource_version, name, metadata_only)

    shared = informer.SharedInformer(request)
    for event in (informer.ADDED, informer.MODIFIED, informer.DELETED):
        shared.add_event_handler(
            event, partial(lambda exists, body: call(changed, body, exists), event != informer.DELETED)
        )
    shared.add_event_handler(informer.ERROR, lambda _: time.sleep(_PAUSE_SECONDS))
    shared.start()


def names(
    kube: Kube, resource: str, namespace: str | None, changed: Callable[[str | None], None], name: str = ""
) -> None:
    """Calls `changed` with None at first, then with the name of each object that changes in more than its status."""
    generations: dict[str, int] = {}

    def note(body: Json, exists: bool) -> None:
        metadata = body["metadata"]
        before, generation = generations.pop(metadata["uid"], None), metadata.get("generation")
        if generation and exists:
            generations[metadata["uid"]] = generation
        if not (exists and generation and generation == before):
            changed(metadata["name"])

    objects(kube, resource, namespace, note, partial(changed, None), name=name, metadata_only=True)
