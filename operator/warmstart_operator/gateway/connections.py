"""Notes on a pod that its agent has reached the gateway, so that silence can be told from blocked egress."""

import time
from concurrent.futures import ThreadPoolExecutor

from warmstart_operator.api import names
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.kube.events import EventTarget

_QUIET_SECONDS = 2
# The controller gives an agent longer than this to connect.
_LONGEST_DELAY_SECONDS = 15


class ConnectedPods:
    """Writes once no new pod has called for a moment, since in a burst engines wait for the same API server."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._writer = ThreadPoolExecutor(1)
        self._latest = 0.0

    def add(self, pod: Json) -> None:
        """Notes on the pod that its agent has connected.

        If the write fails, the next review of the pod's token repeats it.
        """
        if names.CONNECTED not in pods.annotations(pod):
            self._latest = time.time()
            self._writer.submit(self._write, pods.subject(pod), self._latest)

    def _write(self, pod: EventTarget, at: float) -> None:
        while (left := min(self._latest + _QUIET_SECONDS, at + _LONGEST_DELAY_SECONDS) - time.time()) > 0:
            time.sleep(left)
        start_status.annotate(self._kube, pod, names.CONNECTED, int(at))
