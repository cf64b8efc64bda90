"""Runs a Job to try each Candidate that no serving pod will."""

import asyncio
import time

from cachetools import LRUCache

from warmstart.model.records import Generation
from warmstart.rules import lifecycle
from warmstart_operator.api import names
from warmstart_operator.controller.compilecache import CompileCaches
from warmstart_operator.controller.index import Index, Job, Pod, Workload, WorkloadRef
from warmstart_operator.jobs import conflicts, engine_jobs
from warmstart_operator.jobs.engine_jobs import Expected, Progress, Stage
from warmstart_operator.jobs.prewarming import job_pods
from warmstart_operator.kube import events, pods
from warmstart_operator.kube.client import Json, Kube, dig
from warmstart_operator.kube.events import EventTarget
from warmstart_operator.settings import Settings

_PREFIX = "validate-"
# How long a Job may wait for a GPU.
_QUEUE_SECONDS = 3600
# How long after a Job that validated nothing the next may be made for the same Candidate. It doubles each time.
_RETRY_SECONDS = 3600
# How long the watch may take to show a Job that was just made.
_WATCH_SECONDS = 60
# A ResourceQuota may be created while a Job waits.
_QUOTA_CHECK_SECONDS = 15
_EVENTS = {
    Stage.UNSCHEDULABLE: "WarmstartNoGPUFree",
    Stage.PROVEN: "WarmstartValidated",
    Stage.BUILT: "WarmstartNotValidated",
    Stage.FAILED: "WarmstartNotValidated",
}


def is_validation(label: str) -> bool:
    return label.startswith(_PREFIX)


class ValidationJobs:
    """Reconciles the Job of one Candidate. The key is the Job's label, which holds the generation's id."""

    def __init__(self, kube: Kube, settings: Settings, index: Index, caches: CompileCaches) -> None:
        self._kube = kube
        self._settings = settings
        self._index = index
        self._caches = caches
        self._not_before: dict[str, float] = {}
        # How many Jobs each Candidate has had.
        self._ended = LRUCache[str, int](10_000)
        # The labels of Jobs whose Candidate still existed at their last reconcile.
        self._awaited: set[str] = set()

    def labels(self) -> set[str]:
        """The labels of the Jobs that may have to be created or deleted after a store has changed."""
        found = {
            _PREFIX + entry.record.candidate.id for _, entry in self._caches.candidates() if entry.record.candidate
        }
        running = {job.label for job in self._index.all_jobs() if is_validation(job.label)}
        self._awaited &= running
        return (found - running) | (self._awaited - found)

    async def reconcile(self, label: str) -> float | None:
        now, jobs = time.time(), [job for job in self._index.all_jobs() if job.label == label]
        self._not_before = {each: at for each, at in self._not_before.items() if at > now}
        found = [
            (spec, entry, candidate)
            for spec, entry in self._caches.candidates()
            if (candidate := entry.record.candidate) and _PREFIX + candidate.id == label
        ]
        for job in jobs:
            is_wanted = bool(found) or self._caches.awaits_listing(job.cache)
            (self._awaited.add if is_wanted else self._awaited.discard)(label)
            if await asyncio.to_thread(self._follow, job, is_wanted):
                self._ended[label] = self._ended.get(label, 0) + 1
                self._not_before[label] = now + _RETRY_SECONDS * 2 ** min(self._ended[label] - 1, 8)
        if jobs or not found or label in self._not_before:
            return _QUOTA_CHECK_SECONDS if jobs else None
        spec, entry, candidate = found[0]
        if not lifecycle.wants_job(entry.record, spec, now):
            due = candidate.published_at + spec.limits.job_after_seconds
            return due - now if due > now else None
        # The Job copies the publisher or, if that is gone, another pod of its workload that had the same key.
        siblings = self._index.serving_pods(WorkloadRef(candidate.namespace, candidate.workload))
        if alike := [pod for pod in siblings if pod.key == entry.key]:
            source = min(alike, key=lambda pod: pod.subject.name != candidate.publisher)
            self._not_before[label] = now + await asyncio.to_thread(self._create, label, source, candidate)
        elif not siblings and (workload := self._index.workload(WorkloadRef(candidate.namespace, candidate.workload))):
            self._not_before[label] = now + await asyncio.to_thread(
                self._create_from_template, label, workload, entry.key, candidate
            )
        return None

    def _create_from_template(self, label: str, workload: Workload, key: str, candidate: Generation) -> float:
        """Creates the Job for a workload that was scaled to zero. Its own selectors choose the node."""
        body = self._kube.get(workload.resource, candidate.namespace, workload.subject.name)
        template = dig(body, "spec", "template")
        if not template or names.CACHE not in pods.annotations(template):
            return _RETRY_SECONDS
        why = engine_jobs.why_not_alone(template, body) or self._submit(label, template, {}, key, candidate)
        return self._refuse(workload.subject, label, why) if why else _WATCH_SECONDS

    def _create(self, label: str, source: Pod, candidate: Generation) -> float:
        """Returns how long to wait before another attempt."""
        body = self._kube.get("pods", source.subject.namespace, source.subject.name)
        if body is None:
            return 0
        node = self._kube.get("nodes", None, name) if (name := body["spec"].get("nodeName")) else None
        why = engine_jobs.why_not_alone(body) or self._submit(label, body, node or {}, source.key, candidate)
        return self._refuse(source.subject, label, why) if why else _WATCH_SECONDS

    def _refuse(self, subject: EventTarget, label: str, why: str) -> float:
        message = (
            f"No Job can validate this cache, because {why}. "
            "With `validation: Auto` or `Canary` in the CompileCache, the next new pod validates it."
        )
        events.emit(self._kube, subject, label, "WarmstartNoJob", message, warning=False)
        return _RETRY_SECONDS

    def _submit(self, label: str, body: Json, node: Json, key: str, candidate: Generation) -> str:
        """Creates the Job, or returns why not."""
        if pods.annotations(body).get(names.JOBS, "true") != "true":
            return f"its annotation {names.JOBS} declines that"
        seconds = int(_QUEUE_SECONDS + 3 * candidate.build.cold.ready_seconds)
        expected, namespace = Expected(key, candidate.id), candidate.namespace
        job = engine_jobs.job_for(body, f"warmstart-{label}", label, candidate.workload, seconds, expected)
        spec = engine_jobs.pin(job, node, f"{self._settings.name}-lowest")["spec"]["template"]["spec"]
        volumes = spec.get("volumes") or []
        why = conflicts.scheduler_in_the_way(body) or conflicts.quota_in_the_way(self._kube, namespace, spec)
        if not (why := why or conflicts.volume_in_the_way(self._kube, namespace, body, volumes)):
            conflicts.make_read_only(volumes)
            self._kube.create("jobs", namespace, job)
        return why

    def _follow(self, job: Job, is_wanted: bool) -> bool:
        """Returns whether the Job is over, and so has been deleted."""
        namespace, name = job.subject.namespace, job.subject.name
        body = self._kube.get("jobs", namespace, name)
        if body is None:
            return False
        found = engine_jobs.progress(body, job_pods(self._kube, namespace, body))
        if found.is_pending and (
            why := conflicts.quota_in_the_way(self._kube, namespace, body["spec"]["template"]["spec"])
        ):
            found = Progress(Stage.FAILED, f"The Job was deleted, because {why}.")
        if reason := _EVENTS.get(found.stage):
            events.emit(self._kube, job.subject, reason, reason, found.message, warning=found.stage is not Stage.PROVEN)
        # Once its pod has reported, a Job runs on without its Candidate: it still has to retry cold and publish.
        if found.is_pending and (is_wanted or found.key):
            return False
        self._kube.delete("jobs", namespace, name)
        return True
