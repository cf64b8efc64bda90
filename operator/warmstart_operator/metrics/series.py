"""The gateway's series. Each ends when it has not changed for a while, so that its labels are free again."""

import secrets
import threading
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric

from warmstart_operator.metrics import definitions
from warmstart_operator.metrics.definitions import Definition


class Series:
    """Counters and histograms. A series that has ended never goes on: its successor has another `process` label."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._process = secrets.token_hex(4)
        self._metrics = {each: _metric(each) for each in definitions.GATEWAY}
        # By metric and labels: the `process` label, and when the series ends.
        self._live: dict[tuple[Definition, tuple[str, ...]], tuple[str, float]] = {}

    def record(self, seconds: float, metric: Definition, labels: Mapping[str, str], value: float) -> None:
        """Adds to a counter, or observes. The series lasts for at least that many seconds more."""
        values = metric.values(labels)
        with self._lock:
            process, ends_at = self._live.get((metric, values), (self._process, 0.0))
            self._live[metric, values] = process, max(ends_at, self._clock() + seconds)
            series = self._metrics[metric].labels(*values, process)
            (series.inc if isinstance(series, Counter) else series.observe)(value)

    def expire(self) -> None:
        with self._lock:
            now = self._clock()
            for metric, values in [key for key, (_, ends_at) in self._live.items() if ends_at < now]:
                self._metrics[metric].remove(*values, self._live.pop((metric, values))[0])
                self._process = secrets.token_hex(4)

    def collect(self) -> Iterator[Metric]:
        """Leaves out the `_created` twin of each series, without changing the library's setting for the process."""
        for metric in self._metrics.values():
            for family in metric.collect():
                family.samples = [sample for sample in family.samples if sample.name != f"{family.name}_created"]
                yield family


def _metric(each: Definition) -> Counter | Histogram:
    names = (*each.labels, definitions.PROCESS)
    if each.kind == "counter":
        return Counter(each.name, each.meaning, names, registry=None)
    return Histogram(each.name, each.meaning, names, registry=None, buckets=each.buckets)
