"""Bounds the label values that pods and tenants choose."""

import threading
import time
from collections import Counter
from collections.abc import Callable

from warmstart.model.keys import Subject

# No namespace, workload or CompileCache can have this name.
OVERFLOW = "_other"
MOST_NAMESPACES = 250
MOST_MODELS = 250
MOST_WORKLOADS = 1000
_UNKNOWN = Subject()


class Quota:
    """Admits a limited number of distinct label values, of which one namespace may have a fifth."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        # Each with when it was last used.
        self._admitted: dict[tuple[str, ...], float] = {}
        self._shares: Counter[str] = Counter()

    def admits(self, namespace: str, *values: str, now: float = 0.0) -> bool:
        with self._lock:
            if (namespace, *values) not in self._admitted:
                if len(self._admitted) >= self._most or self._shares[namespace] >= self._most // 5:
                    return False
                self._shares[namespace] += 1
            self._admitted[namespace, *values] = now
            return True

    def release(self, unused_since: float) -> None:
        with self._lock:
            self._admitted = {values: at for values, at in self._admitted.items() if at >= unused_since}
            self._shares = Counter(values[0] for values in self._admitted)


class Labels:
    """Limits workloads, models and namespaces separately, so that many workloads cannot hide a new model."""

    def __init__(self, clock: Callable[[], float] = time.time, share: int = 1) -> None:
        """It has one in `share` of the most workloads."""
        self._clock = clock
        self._namespaces = Quota(MOST_NAMESPACES)
        self._models = Quota(MOST_MODELS)
        self._workloads = Quota(MOST_WORKLOADS // share)

    def release(self, unused_since: float) -> None:
        for quota in (self._namespaces, self._models, self._workloads):
            quota.release(unused_since)

    def namespace(self, namespace: str) -> str:
        return namespace if self._namespaces.admits(namespace, now=self._clock()) else OVERFLOW

    def of(self, namespace: str, workload: str = "", about: Subject = _UNKNOWN) -> dict[str, str]:
        # Prometheus drops an empty label, which would leave a blank in legends and filters.
        subject = {name: getattr(about, name) or "unknown" for name in ("engine", "model", "gpu")}
        subject, now = subject | {"role": about.role or "none"}, self._clock()
        if self.namespace(namespace) == OVERFLOW:
            return dict.fromkeys(("namespace", "workload", *subject), OVERFLOW)
        if not self._models.admits(namespace, *subject.values(), now=now):
            subject = dict.fromkeys(subject, OVERFLOW)
        if workload and not self._workloads.admits(namespace, workload, *subject.values(), now=now):
            workload = OVERFLOW
        return {"namespace": namespace, "workload": workload, **subject}
