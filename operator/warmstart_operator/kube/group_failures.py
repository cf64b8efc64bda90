"""The groups of pods that have failed lately, for a CompileCache whose bucket may not be written."""

import hashlib
import time

from warmstart.registry.group_memory import FAILURE_SECONDS
from warmstart_operator.kube.client import Kube, dig
from warmstart_operator.settings import Settings

# A ConfigMap holds 1 MiB.
_KEPT = 5000


class FailuresInConfigMap:
    """All of the gateway's replicas must know of a failure, or another would grant the same cache again."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._place = ("configmaps", settings.namespace, settings.failures_config_map)

    def add(self, group: str) -> None:
        resource, namespace, name = self._place
        self._kube.create(resource, namespace, {"metadata": {"name": name}})
        known, now = self._read(), time.time()
        newest_first = sorted(known, key=known.__getitem__, reverse=True)
        old = {each: None for rank, each in enumerate(newest_first) if known[each] < now or rank >= _KEPT}
        self._kube.patch(*self._place, {"data": {**old, _name(group): str(round(now + FAILURE_SECONDS))}})

    def __contains__(self, group: str) -> bool:
        return self._read().get(_name(group), 0) > time.time()

    def _read(self) -> dict[str, int]:
        data = dig(self._kube.get(*self._place), "data") or {}
        return {name: int(until) if until.isdecimal() else 0 for name, until in data.items()}


def _name(group: str) -> str:
    return hashlib.sha256(group.encode()).hexdigest()[:32]
