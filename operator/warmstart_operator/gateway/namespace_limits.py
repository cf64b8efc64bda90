"""Keeps every namespace's LimitRanges and ResourceQuotas from watches, so that no admission has to read them."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial

from warmstart_operator.gateway.lanes import Lanes
from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.kube import pods, watch
from warmstart_operator.kube.client import Json, Kube, KubeError, dig

_LIMITS = ("limitranges", "resourcequotas")
_SCALED = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}
# The API server waits 3 s for the webhook.
_OWNER_SECONDS = 1.5


class LimitsReader:
    """The limits of all namespaces. Use it from the event loop only."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._lanes = Lanes(8)
        # By resource and namespace, and then by name.
        self._objects = defaultdict[tuple[str, str], dict[str, Json]](dict)
        self._unlisted = set(_LIMITS)

    def watch(self) -> None:
        for resource in _LIMITS:
            listed = partial(self._unlisted.discard, resource)
            watch.objects(self._kube, resource, None, partial(self._changed, resource), listed)

    def problems(self) -> list[str]:
        return [f"the {resource} are not loaded yet" for resource in sorted(self._unlisted)]

    async def read(self, namespace: str, pod: Json) -> NamespaceLimits:
        """Returns the namespace's limits. Under a quota it also asks how many replicas will follow this pod."""
        ranges, quotas = (list(self._objects.get((resource, namespace), {}).values()) for resource in _LIMITS)
        owner, body = pods.controller(pod), None
        if quotas and owner.get("kind") in _SCALED and owner.get("name"):
            reading = self._lanes.run(
                namespace, lambda: self._kube.get(_SCALED[owner["kind"]], namespace, owner["name"])
            )
            with suppress(TimeoutError, KubeError):
                body = await asyncio.wait_for(reading, _OWNER_SECONDS)
        to_come = (dig(body, "spec", "replicas") or 0) - (dig(body, "status", "replicas") or 0)
        return NamespaceLimits(ranges, quotas, max(to_come, 1))

    def _changed(self, resource: str, body: Json, exists: bool) -> None:
        place, name = (resource, body["metadata"]["namespace"]), body["metadata"]["name"]
        self._objects[place][name] = body
        if not exists:
            del self._objects[place][name]
        if not self._objects[place]:
            del self._objects[place]
