"""Reads a namespace's LimitRanges and ResourceQuotas as a pod is admitted."""

import asyncio
from typing import Self

from cachetools import LRUCache, TTLCache

from warmstart_operator.gateway.lanes import Lanes
from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, Kube, KubeError, dig
from warmstart_operator.kube.watch import Watch

# The API server waits 3 s for the webhook.
_READ_SECONDS = 1.5
# The longest that a stalled watch can hide a change.
_REUSE_SECONDS = 30
_NAMESPACES = 2000
_LIMITS = ("limitranges", "resourcequotas")
_SCALED = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}


class LimitsReader:
    """Use it from the event loop only.

    Replicas reuse a reading until a watch reports a change, so that a rollout does not wait for the API server. A watch
    can lag, as within one `kubectl apply`, but a replica that is refused is created again. Any other pod gets a fresh
    reading, and so does every pod under a quota, whose usage changes with each.
    """

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._lanes = Lanes(8)
        self._last = LRUCache[str, NamespaceLimits](_NAMESPACES)
        self._reusable: TTLCache[str, NamespaceLimits] = TTLCache(_NAMESPACES, _REUSE_SECONDS)
        self._changes = 0
        self._watches: list[Watch] = []

    def watch(self) -> Self:
        self._watches = [Watch(self._kube, resource, None, self._changed) for resource in _LIMITS]
        return self

    def close(self) -> None:
        for watch in self._watches:
            watch.stop()

    async def read(self, namespace: str, pod: Json) -> NamespaceLimits | None:
        """If the API server is slow, the last that were read, or None."""
        if pods.controller(pod).get("kind") in _SCALED and (limits := self._reusable.get(namespace)):
            return limits
        changes = self._changes
        try:
            reading = self._lanes.run(namespace, lambda: self._read(namespace, pod))
            limits = self._last[namespace] = await asyncio.wait_for(reading, _READ_SECONDS)
        except (TimeoutError, KubeError):
            return self._last.get(namespace)
        if not limits.quotas and changes == self._changes:
            self._reusable[namespace] = limits
        return limits

    def _changed(self, name: str | None) -> None:
        self._changes += 1
        if name is None:
            self._reusable.clear()
        else:
            self._reusable.pop(name.partition("/")[0], None)

    def _read(self, namespace: str, pod: Json) -> NamespaceLimits:
        ranges, quotas = (list(self._kube.items(resource, namespace)) for resource in _LIMITS)
        owner = pods.controller(pod)
        resource = _SCALED.get(owner.get("kind", "")) if quotas else None
        body = self._kube.get(resource, namespace, owner["name"]) if resource and owner.get("name") else None
        to_come = (dig(body, "spec", "replicas") or 0) - (dig(body, "status", "replicas") or 0)
        return NamespaceLimits(ranges, quotas, max(to_come, 1))
