"""The gateway's counters and histograms, and the controller's gauges."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import add

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from warmstart.model.keys import Subject
from warmstart.model.messages import Caller, PublishReport, Report
from warmstart.model.records import EvidenceKind, State
from warmstart.reasons import OpenEnum, Outcome, Publication
from warmstart.registry.catalog import EntryView
from warmstart_operator.metrics import definitions
from warmstart_operator.metrics.definitions import Definition
from warmstart_operator.metrics.labels import OVERFLOW, Labels, Quota

UNREUSED_AFTER_SECONDS = 86400
_MOST_CACHES = 100


class GatewayMetrics:
    """Counts starts, publishes, store requests and admissions."""

    def __init__(self) -> None:
        self._process = secrets.token_hex(4)
        self._labels = Labels()
        self._caches = Quota(_MOST_CACHES)
        self._registry = CollectorRegistry()
        self._counters: dict[Definition, Counter] = {}
        self._histograms: dict[Definition, Histogram] = {}
        for each in definitions.GATEWAY:
            names = (*each.labels, definitions.PROCESS)
            if each.kind == "counter":
                self._counters[each] = Counter(each.name, each.meaning, names, registry=self._registry)
            else:
                self._histograms[each] = Histogram(
                    each.name, each.meaning, names, registry=self._registry, buckets=each.buckets
                )

    def start(self, caller: Caller, report: Report) -> None:
        subject = Subject.of(report.factors)
        labels = self._labels.of(caller.namespace, caller.workload, subject.model, subject.role, subject.gpu)
        labels |= {"outcome": _label(report.outcome), "reason": _label(report.reason)}
        self._add(definitions.STARTS, labels | {"source": "job" if caller.is_job else "pod"}, 1)
        if caller.is_job:
            self._add(definitions.JOB_SECONDS, labels, report.timings.ready_seconds)
            self._add(definitions.GPU_JOB_SECONDS, labels, report.timings.ready_seconds * report.gpus)
        else:
            is_cold = report.outcome in (Outcome.MISS, Outcome.UNUSED)
            self._add(definitions.LOST, labels, report.timings.compile_seconds * is_cold)
            for phase, seconds in report.timings.phases().items() if report.outcome is not Outcome.FAILED else ():
                self._observe(
                    definitions.PHASE_SECONDS,
                    labels | {"start": "cold" if is_cold else "warm", "phase": phase},
                    seconds,
                )
            self._add(definitions.SAVED, labels, report.saved_seconds)
            self._add(definitions.GPU_SAVED, labels, report.saved_seconds * report.gpus)
        if report.restored_bytes:
            self._add(definitions.RESTORED_BYTES, labels, report.restored_bytes)
            self._observe(definitions.RESTORE_SECONDS, labels, report.timings.restore_seconds)
        if report.timings.ready_seconds and report.outcome is not Outcome.FAILED:
            self._observe(definitions.COMPILE_SECONDS, labels, report.timings.compile_seconds)
            self._observe(definitions.READY_SECONDS, labels, report.timings.ready_seconds)

    def publish(self, caller: Caller, report: PublishReport) -> None:
        labels = {"namespace": self._labels.namespace(caller.namespace)}
        self._add(definitions.PUBLISHES, labels | {"result": _label(report.result)}, 1)
        if report.result is Publication.PUBLISHED:
            self._add(definitions.PUBLISHED_BYTES, labels, report.stored_bytes)
            self._observe(definitions.PUBLISH_SECONDS, labels, report.seconds)

    def store_request(self, cache: str, ok: bool) -> None:
        labels = {"cache": cache if self._caches.admits(cache) else OVERFLOW, "result": "ok" if ok else "error"}
        self._add(definitions.STORE_REQUESTS, labels, 1)

    def admission(self, seconds: float, result: str) -> None:
        self._observe(definitions.ADMISSION_SECONDS, {"result": result}, seconds)

    def render(self) -> bytes:
        return generate_latest(_WithoutCreated(self._registry))

    def _add(self, metric: Definition, labels: Mapping[str, str], amount: float) -> None:
        self._counters[metric].labels(*_values(metric, labels), self._process).inc(amount)

    def _observe(self, metric: Definition, labels: Mapping[str, str], value: float) -> None:
        self._histograms[metric].labels(*_values(metric, labels), self._process).observe(value)


class _WithoutCreated:
    """Leaves out the `_created` twin of each series, without changing the library's setting for the whole process."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if sample.name != f"{family.name}_created"]
            yield family


class _Readings:
    """The values of some gauges at one moment."""

    def __init__(self, *metrics: Definition) -> None:
        self.values: dict[Definition, dict[tuple[str, ...], float]] = {metric: {} for metric in metrics}

    def note(
        self, metric: Definition, labels: Mapping[str, str], value: float, merge: Callable[[float, float], float] = add
    ) -> None:
        series, key = self.values[metric], _values(metric, labels)
        series[key] = merge(series[key], value) if key in series else value


class ControllerMetrics:
    """The controller's gauges. Each setter replaces its series atomically, so no scrape sees half of a change."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._values = _Readings(*definitions.CONTROLLER).values
        self.set_injection_paused(False)

    def set_entries(self, by_cache: Mapping[str, Sequence[EntryView]]) -> None:
        readings = _Readings(*(metric for metric in definitions.CONTROLLER if "model" in metric.labels))
        bounds, now = Labels(), self._clock()
        for cache, entries in sorted(by_cache.items()):
            for entry in sorted(entries, key=lambda entry: (entry.namespace, entry.model)):
                _read_entry(readings, bounds.of(entry.namespace, model=entry.model) | {"cache": cache}, entry, now)
        self._replace(readings)

    def set_uninjected(self, counts: Mapping[tuple[str, str, str], int]) -> None:
        self._set_pods(definitions.UNINJECTED, counts)

    def set_silent(self, counts: Mapping[tuple[str, str, str], int]) -> None:
        self._set_pods(definitions.SILENT, counts)

    def set_injection_paused(self, paused: bool) -> None:
        readings = _Readings(definitions.INJECTION_PAUSED)
        readings.note(definitions.INJECTION_PAUSED, {}, paused)
        self._replace(readings)

    def set_store_up(self, by_cache: Mapping[str, bool]) -> None:
        readings = _Readings(definitions.STORE_UP)
        for cache, up in by_cache.items():
            readings.note(definitions.STORE_UP, {"cache": cache}, up)
        self._replace(readings)

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            values = dict(self._values)
        for metric, series in values.items():
            family = GaugeMetricFamily(metric.name, metric.meaning, labels=metric.labels)
            for labels, value in series.items():
                family.add_metric(labels, value)
            yield family

    def _set_pods(self, metric: Definition, counts: Mapping[tuple[str, str, str], int]) -> None:
        readings, bounds = _Readings(metric), Labels()
        for (namespace, workload, reason), count in sorted(counts.items()):
            readings.note(metric, bounds.of(namespace, workload) | {"reason": str(reason)}, count)
        self._replace(readings)

    def _replace(self, readings: _Readings) -> None:
        with self._lock:
            self._values |= readings.values


def _read_entry(readings: _Readings, labels: dict[str, str], entry: EntryView, now: float) -> None:
    published = min((generation.published_at for generation in entry.generations), default=now)
    readings.note(definitions.ENTRIES, labels | {"state": entry.state}, 1)
    readings.note(definitions.STORED_BYTES, labels, sum(generation.stored for generation in entry.generations))
    readings.note(definitions.QUARANTINES, labels, entry.quarantines)
    reused = entry.hits or any(start.outcome is Outcome.PARTIAL for start in entry.starts)
    readings.note(definitions.UNREUSED, labels, int(not reused and now - published > UNREUSED_AFTER_SECONDS))
    if entry.state == State.CANDIDATE:
        readings.note(definitions.OLDEST_CANDIDATE, labels, published, min)
    # The cold retry publishes again within seconds, so a scrape seldom sees the state Quarantined.
    changes = [each for each in entry.evidence if each.what in (EvidenceKind.QUARANTINED, EvidenceKind.RELEASED)]
    if changes and changes[-1].what == EvidenceKind.QUARANTINED:
        readings.note(definitions.LAST_QUARANTINE, labels, changes[-1].at, max)


def _label(value: OpenEnum) -> str:
    """A pod may send any value, so those that this release does not know share one series."""
    return value.value if value.is_known else OVERFLOW


def _values(metric: Definition, labels: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(labels[name] for name in metric.labels)
