"""Decides which reconcilers run when an object changes."""

import asyncio
from typing import Any

from warmstart_operator.api import names
from warmstart_operator.api.crds import CACHES, REQUESTS
from warmstart_operator.controller import admin, validation
from warmstart_operator.controller.abandoned_prewarms import AbandonedPrewarms, PrewarmRef
from warmstart_operator.controller.compilecache import CompileCaches
from warmstart_operator.controller.index import CompileCache, Index, Indexed, Job, Pod, Workload, WorkloadRef
from warmstart_operator.controller.pod_status import PodRef, PodStatus
from warmstart_operator.controller.prewarm import DeploymentPrewarm
from warmstart_operator.controller.requests import RequestRef, Requests
from warmstart_operator.controller.store_sync import EntryRef
from warmstart_operator.controller.stuck_agents import StuckAgents
from warmstart_operator.controller.validation import ValidationJobs
from warmstart_operator.controller.workload_status import WorkloadStatus
from warmstart_operator.kube import watch
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings
from warmstart_operator.workqueue import WorkQueue

# The watched resources, each with the label selector that the API server applies.
SELECTORS = {"pods": names.INJECTED, "jobs": names.JOB, "deployments": "", "statefulsets": "", CACHES: ""}
# Changes that come within this time are reconciled together.
_BATCH_SECONDS = 0.5
_SWEEP_SECONDS = 300
# Listing a large bucket and collecting its garbage can take long without being stuck.
_STORE_STUCK_SECONDS = 3600
_MOST_CACHES_AT_ONCE = 1000


class Dispatcher:
    """Owns the reconcilers and their queues."""

    def __init__(self, kube: Kube, settings: Settings, index: Index, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._settings = settings
        self._commands: admin.Listener | None = None
        self._image = settings.agent_source
        self._index = index
        self._caches = CompileCaches(kube, settings, index, metrics, self._store_changed)
        self._validation = ValidationJobs(kube, settings, index, self._caches)
        self._prewarm = DeploymentPrewarm(kube, settings, index)
        self._stuck_agents = StuckAgents(kube, settings, index, metrics)
        self._cache_queue = WorkQueue(
            "sync the CompileCache",
            self._caches.reconcile,
            workers=_MOST_CACHES_AT_ONCE,
            stuck_seconds=_STORE_STUCK_SECONDS,
        )
        self._status_queue = WorkQueue("set the status of", WorkloadStatus(kube, index, metrics).reconcile)
        self._pod_queue = WorkQueue("annotate the pod", PodStatus(kube, index).reconcile)
        self._validation_queue = WorkQueue("run the Job", self._validation.reconcile)
        self._prewarm_queue = WorkQueue("pre-warm", self._prewarm.reconcile)
        self._abandoned_queue = WorkQueue("watch the Jobs of", AbandonedPrewarms(kube, index).reconcile)
        requests = Requests(kube, settings, self._caches.opened, self._commanded)
        self._request_queue = WorkQueue("carry out the request", requests.reconcile, stuck_seconds=_STORE_STUCK_SECONDS)
        self._stuck_queue = WorkQueue("check the agents of the image", self._stuck_agents.reconcile)
        self._sweep_queue = WorkQueue("look for", self._sweep)
        self._queues: list[WorkQueue[Any]] = [
            *(self._cache_queue, self._status_queue, self._pod_queue, self._validation_queue),
            *(self._prewarm_queue, self._abandoned_queue, self._request_queue, self._stuck_queue, self._sweep_queue),
        ]
        # kopf could watch Secrets only in all namespaces, for which the controller has no right.
        watch.names(kube, "secrets", settings.namespace, self._secret_changed)
        watch.objects(kube, REQUESTS, None, self._request_changed, lambda: None, metadata_only=True)
        watch.objects(kube, "namespaces", None, self._namespace_changed, lambda: None, metadata_only=True)
        self._stuck_queue.add(self._image)
        self._sweep_queue.add("missed deletions", _SWEEP_SECONDS)

    def stuck(self) -> list[str]:
        return [problem for queue in self._queues for problem in queue.stuck()]

    async def take_commands(self) -> None:
        self._commands = admin.Listener(self._kube, self._settings, self._caches.opened, self._commanded)

    def close(self) -> None:
        if self._commands:
            self._commands.server_close()
        for queue in self._queues:
            queue.close()

    def changed(self, found: Indexed) -> None:
        """The object was added, changed or deleted."""
        match found:
            case CompileCache():
                self._cache_queue.add(found.subject.name)
            case Workload():
                self._status_queue.add(found.ref, _BATCH_SECONDS)
                self._prewarm_queue.add(found.ref)
            case Job():
                self._job_changed(found.ref, found.label)
            case Pod():
                self._status_queue.add(found.ref, _BATCH_SECONDS)
                if found.deadline or (found.skip and not found.outcome):
                    self._pod_queue.add(PodRef(found.ref, found.subject.name))
                if self._stuck_agents.concerns(found):
                    self._stuck_queue.add(self._image, _BATCH_SECONDS)
                if found.job:
                    self._job_changed(found.ref, found.job)

    def reported(self, pod: Pod) -> None:
        """Queues a look at the entry of a pod that has reported a start or a publish."""
        self._caches.note_report(pod.cache, EntryRef(pod.subject.namespace, pod.key))
        self._cache_queue.add(pod.cache, _BATCH_SECONDS)

    def _commanded(self, cache: str) -> None:
        self._caches.note_change(cache)
        self._cache_queue.add(cache)

    def _job_changed(self, ref: WorkloadRef, label: str) -> None:
        if validation.is_validation(label):
            self._validation_queue.add(label)
        else:
            self._prewarm_queue.add(ref)
            self._abandoned_queue.add(PrewarmRef(ref.namespace, label), _BATCH_SECONDS)

    def _store_changed(self) -> None:
        for label in self._validation.labels():
            self._validation_queue.add(label)

    def _request_changed(self, body: Json, exists: bool) -> None:
        if exists:
            self._request_queue.add(RequestRef(body["metadata"]["namespace"], body["metadata"]["name"]))

    def _namespace_changed(self, body: Json, exists: bool) -> None:
        is_usable = exists and not body["metadata"].get("deletionTimestamp")
        for cache in self._caches.note_namespace(body["metadata"]["name"], exists=is_usable):
            self._cache_queue.add(cache, _BATCH_SECONDS)

    def _secret_changed(self, name: str | None) -> None:
        for cache in self._caches.note_secret(name):
            self._cache_queue.add(cache)

    async def _sweep(self, _: str) -> float:
        """A watch that had to relist reports no deletions from the gap, so this compares the indices with a list."""
        indexed, recorded = self._index.everything(), await asyncio.to_thread(self._prewarm.recorded)
        existing = await asyncio.to_thread(self._list_uids)
        missed = {each.subject.uid for each in indexed} - existing
        for each in self._index.everything():
            if each.subject.uid in missed:
                self._index.deleted.add(each.subject.uid)
                self.changed(each)
        await asyncio.to_thread(self._prewarm.forget, recorded - existing)
        return _SWEEP_SECONDS

    def _list_uids(self) -> set[str]:
        return {
            each["metadata"]["uid"]
            for resource, selector in SELECTORS.items()
            for each in self._kube.items(resource, None, metadata_only=True, labelSelector=selector)
        }
