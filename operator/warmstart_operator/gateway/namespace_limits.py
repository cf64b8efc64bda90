"""Reads a namespace's LimitRanges and ResourceQuotas for each pod. A watch could lag, as after one `kubectl apply`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from cachetools import LRUCache

from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, Kube, KubeError, dig

# The API server waits 3 s for the webhook.
_READ_SECONDS = 1.5
_SCALED = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}


class LimitsReader:
    """Use it from the event loop only."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._threads = ThreadPoolExecutor(16)
        self._last = LRUCache[str, NamespaceLimits](2000)

    async def read(self, namespace: str, pod: Json) -> NamespaceLimits | None:
        """If the API server is slow, the last that were read, or None."""
        try:
            reading = asyncio.get_running_loop().run_in_executor(self._threads, self._read, namespace, pod)
            self._last[namespace] = await asyncio.wait_for(reading, _READ_SECONDS)
        except (TimeoutError, KubeError):
            pass
        return self._last.get(namespace)

    def _read(self, namespace: str, pod: Json) -> NamespaceLimits:
        ranges, quotas = (list(self._kube.items(kind, namespace)) for kind in ("limitranges", "resourcequotas"))
        owner = pods.controller(pod)
        resource = _SCALED.get(owner.get("kind", "")) if quotas else None
        body = self._kube.get(resource, namespace, owner["name"]) if resource and owner.get("name") else None
        to_come = (dig(body, "spec", "replicas") or 0) - (dig(body, "status", "replicas") or 0)
        return NamespaceLimits(ranges, quotas, max(to_come, 1))
