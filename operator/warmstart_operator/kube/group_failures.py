"""The groups of pods that have failed lately, for a CompileCache whose bucket may not be written."""

import hashlib
import time

from warmstart.rules.blame import DAY
from warmstart_operator.kube.client import Kube, dig
from warmstart_operator.settings import Settings

# A ConfigMap holds 1 MiB.
_KEPT = 5000


class FailuresInConfigMap:
    """All of the gateway's replicas must know of a failure, or another would grant the same cache again."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._place = ("configmaps", settings.namespace, settings.failures_config_map)

    def add(self, name: str) -> None:
        resource, namespace, config_map = self._place
        self._kube.create(resource, namespace, {"metadata": {"name": config_map}})
        known, now = self._read(), time.time()
        newest_first = sorted(known, key=known.__getitem__, reverse=True)
        old = {each: None for rank, each in enumerate(newest_first) if known[each] < now or rank >= _KEPT}
        self._kube.patch(*self._place, {"data": {**old, _key(name): str(round(now + DAY))}})

    def __contains__(self, name: str) -> bool:
        return self._read().get(_key(name), 0) > time.time()

    def _read(self) -> dict[str, int]:
        data = dig(self._kube.get(*self._place), "data") or {}
        return {key: int(until) if until.isdecimal() else 0 for key, until in data.items()}


def _key(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]
