"""Bounds the label values that pods and tenants choose."""

import threading
from collections import Counter

# No namespace, workload or CompileCache can have this name.
OVERFLOW = "_other"
MOST_NAMESPACES = 250
MOST_MODELS = 250
MOST_WORKLOADS = 1000


class Quota:
    """Admits a limited number of distinct label values, of which one namespace may have a fifth."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._admitted: set[tuple[str, ...]] = set()
        self._shares: Counter[str] = Counter()

    def admits(self, namespace: str, *values: str) -> bool:
        with self._lock:
            if (namespace, *values) in self._admitted:
                return True
            if len(self._admitted) >= self._most or self._shares[namespace] >= self._most // 5:
                return False
            self._admitted.add((namespace, *values))
            self._shares[namespace] += 1
            return True


class Labels:
    """Limits workloads, models and namespaces separately, so that many short-lived Jobs cannot hide a new model."""

    def __init__(self) -> None:
        self._namespaces = Quota(MOST_NAMESPACES)
        self._models = Quota(MOST_MODELS)
        self._workloads = Quota(MOST_WORKLOADS)

    def namespace(self, namespace: str) -> str:
        return namespace if self._namespaces.admits(namespace) else OVERFLOW

    def of(self, namespace: str, workload: str = "", model: str = "", role: str = "", gpu: str = "") -> dict[str, str]:
        # Prometheus drops an empty label, which would leave a blank in legends and filters.
        subject = {"model": model or "unknown", "role": role or "none", "gpu": gpu or "unknown"}
        if self.namespace(namespace) == OVERFLOW:
            return dict.fromkeys(("namespace", "workload", *subject), OVERFLOW)
        if not self._models.admits(namespace, *subject.values()):
            subject = dict.fromkeys(subject, OVERFLOW)
        if workload and not self._workloads.admits(namespace, workload, *subject.values()):
            workload = OVERFLOW
        return {"namespace": namespace, "workload": workload, **subject}
