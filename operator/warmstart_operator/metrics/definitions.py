"""Every metric's name, meaning and labels. The reference, the dashboard and the alerts are generated from these."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# Starts are so rare that many series first appear at 1 and stay there, which `increase()` reads as no change. This
# label differs for each process and each life of a series, so none ever resets, and a query can subtract two values.
PROCESS = "process"

_MODEL = ("namespace", "engine", "model", "role")
_WORKLOAD = ("namespace", "workload", "engine", "model", "role", "gpu")
_STORED = ("cache", "namespace", "engine", "model")
_TRANSFER_SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
_START_SECONDS = (1, 2.5, 5, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 2400)


@dataclass(frozen=True)
class Definition:
    """One metric's name, type, meaning and labels."""

    name: str
    kind: Literal["counter", "histogram", "gauge"]
    meaning: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()

    def values(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(labels[name] for name in self.labels)


STARTS = Definition(
    "warmstart_starts_total",
    "counter",
    "Engine starts. `source` is `job` for a validation or pre-warm Job, and otherwise `pod`.",
    (*_WORKLOAD, "source", "outcome", "reason"),
)
SAVED = Definition(
    "warmstart_saved_seconds_total",
    "counter",
    "Start time saved: the publisher's compile time, minus each warm start's compile and wait time, plus the imports "
    "that it overlapped. Jobs add none.",
    _WORKLOAD,
)
GPU_SAVED = Definition(
    "warmstart_gpu_seconds_saved_total", "counter", "Seconds saved, times the pod's GPUs.", _WORKLOAD
)
LOST = Definition(
    "warmstart_lost_seconds_total",
    "counter",
    "Time that serving pods spent on compiling and warm-up in a miss.",
    _WORKLOAD,
)
JOB_SECONDS = Definition(
    "warmstart_job_seconds_total", "counter", "Time from launch to Ready in validation and pre-warm Jobs.", _WORKLOAD
)
GPU_JOB_SECONDS = Definition(
    "warmstart_job_gpu_seconds_total", "counter", "That time, times the pod's GPUs.", _WORKLOAD
)
PHASE_SECONDS = Definition(
    "warmstart_phase_seconds",
    "histogram",
    "Time in each phase of a serving pod's start. `start` is `warm` or `cold`.",
    ("namespace", "workload", "engine", "model", "start", "phase"),
    (1, 10, 100),
)
RESTORE_SECONDS = Definition(
    "warmstart_restore_seconds", "histogram", "Time to download and verify a cache.", _MODEL, _TRANSFER_SECONDS
)
PUBLISH_SECONDS = Definition(
    "warmstart_publish_seconds", "histogram", "Time to pack and upload a cache.", ("namespace",), _TRANSFER_SECONDS
)
COMPILE_SECONDS = Definition(
    "warmstart_compile_seconds",
    "histogram",
    "Time from loaded weights to the end of warm-up.",
    (*_MODEL, "workload", "outcome"),
    _START_SECONDS,
)
READY_SECONDS = Definition(
    "warmstart_ready_seconds",
    "histogram",
    "Time from the engine's launch until it serves.",
    (*_MODEL, "workload", "outcome"),
    _START_SECONDS,
)
RESTORED_BYTES = Definition("warmstart_restored_bytes_total", "counter", "Bytes of cache restored to pods.", _MODEL)
PUBLISHED_BYTES = Definition(
    "warmstart_published_bytes_total", "counter", "Bytes uploaded, compressed.", ("namespace",)
)
PUBLISHES = Definition(
    "warmstart_publishes_total", "counter", "Attempts to publish a cache, by result.", ("namespace", "result")
)
STORE_REQUESTS = Definition(
    "warmstart_store_requests_total",
    "counter",
    "Agents' requests that used the bucket. `result` is `ok` or `error`.",
    ("cache", "result"),
)
ADMISSION_SECONDS = Definition(
    "warmstart_admission_seconds",
    "histogram",
    "The webhook's latency. `result` is `injected`, `skipped`, `ignored` or `error`.",
    ("result",),
    (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 3),
)
GATEWAY = (
    STARTS,
    SAVED,
    GPU_SAVED,
    LOST,
    JOB_SECONDS,
    GPU_JOB_SECONDS,
    PHASE_SECONDS,
    RESTORE_SECONDS,
    PUBLISH_SECONDS,
    COMPILE_SECONDS,
    READY_SECONDS,
    RESTORED_BYTES,
    PUBLISHED_BYTES,
    PUBLISHES,
    STORE_REQUESTS,
    ADMISSION_SECONDS,
)

ENTRIES = Definition("warmstart_entries", "gauge", "Entries, by state.", (*_STORED, "state"))
STORED_BYTES = Definition("warmstart_stored_bytes", "gauge", "Stored size of validated caches and Candidates.", _STORED)
QUARANTINES = Definition(
    "warmstart_quarantines", "gauge", "Automatic quarantines since each entry was last released.", _STORED
)
LAST_QUARANTINE = Definition(
    "warmstart_last_quarantine_timestamp_seconds",
    "gauge",
    "When an entry or a generation was last quarantined, unless it has since been released.",
    _STORED,
)
OLDEST_CANDIDATE = Definition(
    "warmstart_oldest_candidate_timestamp_seconds",
    "gauge",
    "When the oldest Candidate of a key with no validated cache was published.",
    _STORED,
)
UNREUSED = Definition(
    "warmstart_unreused_entries", "gauge", "Entries published over a day ago and never reused.", _STORED
)
UNINJECTED = Definition(
    "warmstart_uninjected_pods", "gauge", "Annotated pods that have no agent.", ("namespace", "workload", "reason")
)
SILENT = Definition(
    "warmstart_silent_pods",
    "gauge",
    "Injected pods that have reported no start, though one is overdue.",
    ("namespace", "workload", "reason"),
)
INJECTION_PAUSED = Definition(
    "warmstart_injection_paused",
    "gauge",
    "1 while injection is paused in any namespace, because the agent's image cannot be pulled or run.",
)
STORE_UP = Definition(
    "warmstart_store_up", "gauge", "1 if the controller's latest request to the bucket worked.", ("cache",)
)
STORE_FULLNESS = Definition(
    "warmstart_store_fullness_ratio",
    "gauge",
    "The share of the built-in store's volume, or of `retention.fullBytes`, that is used. At 1 publishes are refused.",
    ("cache",),
)
CONTROLLER = (
    ENTRIES,
    STORED_BYTES,
    QUARANTINES,
    LAST_QUARANTINE,
    OLDEST_CANDIDATE,
    UNREUSED,
    UNINJECTED,
    SILENT,
    INJECTION_PAUSED,
    STORE_UP,
    STORE_FULLNESS,
)
