"""Reads a namespace's LimitRanges and ResourceQuotas as a pod is admitted."""

import asyncio
import time
from contextlib import suppress
from typing import Self

from cachetools import LRUCache

from warmstart_operator.gateway.lanes import Lanes
from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, Kube, KubeError, dig
from warmstart_operator.kube.watch import Watch

# The API server waits 3 s for the webhook.
_READ_SECONDS = 1.5
# Where the watches have seen no change, a fresh reading only guards against their lag.
_RECHECK_SECONDS = 0.03
# How long replicas go without one.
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
        # When that was read, for the namespaces that have no quota and no change since.
        self._unchanged = LRUCache[str, float](_NAMESPACES)
        self._readings: set[asyncio.Task[NamespaceLimits | None]] = set()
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
        read_at, is_replica = self._unchanged.get(namespace), pods.controller(pod).get("kind") in _SCALED
        if not (is_replica and read_at and time.monotonic() < read_at + _REUSE_SECONDS):
            self._readings.add(reading := asyncio.create_task(self._refresh(namespace, pod)))
            reading.add_done_callback(self._readings.discard)
            await asyncio.wait([reading], timeout=_RECHECK_SECONDS)
            if not (reading.done() or namespace in self._unchanged):
                await reading
            if reading.done() and (fresh := reading.result()):
                return fresh
        return self._last.get(namespace)

    async def _refresh(self, namespace: str, pod: Json) -> NamespaceLimits | None:
        changes = self._changes
        with suppress(TimeoutError, KubeError):
            reading = self._lanes.run(namespace, lambda: self._read(namespace, pod))
            limits = self._last[namespace] = await asyncio.wait_for(reading, _READ_SECONDS)
            self._unchanged.pop(namespace, None)
            if not limits.quotas and changes == self._changes:
                self._unchanged[namespace] = time.monotonic()
            return limits
        return None

    def _changed(self, name: str | None) -> None:
        self._changes += 1
        if name is None:
            self._unchanged.clear()
        else:
            self._unchanged.pop(name.partition("/")[0], None)

    def _read(self, namespace: str, pod: Json) -> NamespaceLimits:
        ranges, quotas = (list(self._kube.items(resource, namespace)) for resource in _LIMITS)
        owner = pods.controller(pod)
        resource = _SCALED.get(owner.get("kind", "")) if quotas else None
        body = self._kube.get(resource, namespace, owner["name"]) if resource and owner.get("name") else None
        to_come = (dig(body, "spec", "replicas") or 0) - (dig(body, "status", "replicas") or 0)
        return NamespaceLimits(ranges, quotas, max(to_come, 1))
