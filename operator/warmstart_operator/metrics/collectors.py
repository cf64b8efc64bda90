"""The gateway's counters and histograms, and the controller's gauges."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import add

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from warmstart.model.keys import Subject
from warmstart.model.messages import Caller, PublishReport
from warmstart.model.records import EvidenceKind, State
from warmstart.model.reports import Report, Served
from warmstart.reasons import OpenEnum, Outcome, Publication
from warmstart.registry.catalog import EntryView
from warmstart_operator.metrics import definitions
from warmstart_operator.metrics.definitions import Definition
from warmstart_operator.metrics.labels import OVERFLOW, Labels, Quota
from warmstart_operator.metrics.series import Series

UNREUSED_AFTER_SECONDS = 86400
_MOST_CACHES = 100
# How long after its last start a workload keeps its labels and series, and how often that is checked.
_LASTING_SECONDS = 6 * 3600
_ONE_OFF_SECONDS = 600
_EXPIRY_SECONDS = 10


class GatewayMetrics:
    """Counts starts, publishes, store requests and admissions."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._series = Series(clock)
        # By how long they are kept. Workloads that run once have labels of their own, and so crowd out no others.
        self._labels = {_LASTING_SECONDS: Labels(clock), _ONE_OFF_SECONDS: Labels(clock, share=4)}
        self._caches = Quota(_MOST_CACHES)
        self._expired_at = clock()

    def start(self, caller: Caller, report: Report) -> None:
        bounds, record = self._for(caller)
        labels = bounds.of(caller.namespace, caller.workload, Subject.of(report.factors))
        labels |= {"outcome": _label(report.outcome), "reason": _label(report.reason)}
        record(definitions.STARTS, labels | {"source": "job" if caller.is_job else "pod"}, 1)
        if caller.is_job:
            record(definitions.JOB_SECONDS, labels, report.timings.ready_seconds)
            record(definitions.GPU_JOB_SECONDS, labels, report.timings.ready_seconds * report.gpus)
        else:
            is_cold = report.outcome in (Outcome.MISS, Outcome.UNUSED)
            record(definitions.LOST, labels, report.timings.compile_seconds * is_cold)
            for phase, seconds in report.timings.phases().items() if report.outcome is not Outcome.FAILED else ():
                kind = {"start": "cold" if is_cold else "warm", "phase": phase}
                record(definitions.PHASE_SECONDS, labels | kind, seconds)
            saved = report.saved_seconds if isinstance(report, Served) else 0.0
            record(definitions.SAVED, labels, saved)
            record(definitions.GPU_SAVED, labels, saved * report.gpus)
        if report.restored_bytes:
            record(definitions.RESTORED_BYTES, labels, report.restored_bytes)
            record(definitions.RESTORE_SECONDS, labels, report.timings.restore_seconds)
        if report.timings.ready_seconds and report.outcome is not Outcome.FAILED:
            record(definitions.COMPILE_SECONDS, labels, report.timings.compile_seconds)
            record(definitions.READY_SECONDS, labels, report.timings.ready_seconds)

    def publish(self, caller: Caller, report: PublishReport) -> None:
        bounds, record = self._for(caller)
        labels = {"namespace": bounds.namespace(caller.namespace)}
        record(definitions.PUBLISHES, labels | {"result": _label(report.result)}, 1)
        if report.result is Publication.PUBLISHED:
            record(definitions.PUBLISHED_BYTES, labels, report.stored_bytes)
            record(definitions.PUBLISH_SECONDS, labels, report.seconds)

    def store_request(self, cache: str, ok: bool) -> None:
        labels = {"cache": cache if self._caches.admits(cache) else OVERFLOW, "result": "ok" if ok else "error"}
        self._series.record(math.inf, definitions.STORE_REQUESTS, labels, 1)

    def admission(self, seconds: float, result: str) -> None:
        self._series.record(math.inf, definitions.ADMISSION_SECONDS, {"result": result}, seconds)

    def render(self) -> bytes:
        self._expire()
        return generate_latest(self._series)

    def _for(self, caller: Caller) -> tuple[Labels, Callable[[Definition, Mapping[str, str], float], None]]:
        self._expire()
        seconds = _ONE_OFF_SECONDS if caller.one_off_image else _LASTING_SECONDS
        return self._labels[seconds], partial(self._series.record, seconds)

    def _expire(self) -> None:
        if (now := self._clock()) > self._expired_at + _EXPIRY_SECONDS:
            self._expired_at = now
            self._series.expire()
            for seconds, labels in self._labels.items():
                labels.release(now - seconds)


class _Readings:
    """The values of some gauges at one moment."""

    def __init__(self, *metrics: Definition) -> None:
        self.values: dict[Definition, dict[tuple[str, ...], float]] = {metric: {} for metric in metrics}

    def note(
        self, metric: Definition, labels: Mapping[str, str], value: float, merge: Callable[[float, float], float] = add
    ) -> None:
        series, key = self.values[metric], metric.values(labels)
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
                labels = bounds.of(entry.namespace, about=Subject(model=entry.model, engine=entry.engine))
                _read_entry(readings, labels | {"cache": cache}, entry, now)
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
        self._set_caches(definitions.STORE_UP, by_cache)

    def set_store_fullness(self, by_cache: Mapping[str, float]) -> None:
        self._set_caches(definitions.STORE_FULLNESS, by_cache)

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

    def _set_caches(self, metric: Definition, by_cache: Mapping[str, float]) -> None:
        readings = _Readings(metric)
        for cache, value in by_cache.items():
            readings.note(metric, {"cache": cache}, value)
        self._replace(readings)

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
    """Returns the value as a label. A pod may send any, so unknown ones share one series."""
    return value.value if value.is_known else OVERFLOW
