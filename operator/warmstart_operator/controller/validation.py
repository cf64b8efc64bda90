"""Runs a Job to try each Candidate that no serving pod will."""

import time

from warmstart.model.records import Generation
from warmstart.rules import lifecycle
from warmstart_operator.api import names
from warmstart_operator.controller.fleet import Fleet, Pod
from warmstart_operator.controller.stores import Stores
from warmstart_operator.jobs import engine_jobs
from warmstart_operator.jobs.engine_jobs import Progress, Stage
from warmstart_operator.jobs.prewarming import job_pods
from warmstart_operator.kube import events, pods
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.kube.events import EventTarget
from warmstart_operator.loops import surviving
from warmstart_operator.settings import Settings

_PREFIX = "validate-"
_QUEUE_SECONDS = 3600
# A Job that settled nothing is not repeated sooner.
_RETRY_SECONDS = 3600


class ValidationJobs:
    """Creates, follows and deletes the Jobs that try Candidates."""

    def __init__(self, kube: Kube, settings: Settings, fleet: Fleet, stores: Stores) -> None:
        self._kube = kube
        self._settings = settings
        self._fleet = fleet
        self._stores = stores
        self._not_before: dict[str, float] = {}

    def tick(self) -> None:
        listed, now = self._stores.listed(), time.time()
        if listed is None:
            return
        running = {pods.labels(job)[names.JOB]: job for job in self._kube.items("jobs", None, labelSelector=names.JOB)}
        candidates = {
            _PREFIX + entry.record.candidate.id: (
                entry.key,
                entry.record.candidate,
                lifecycle.wants_job(entry.record, cache.spec, now),
            )
            for cache, entries in listed
            for entry in entries
            if entry.record.candidate
        }
        self._not_before = {label: at for label, at in self._not_before.items() if at > now}
        serving = self._fleet.serving()
        for label, (key, candidate, wanted) in candidates.items():
            if wanted and label not in running and label not in self._not_before:
                with surviving("create a validation Job"):
                    self._create(label, key, candidate, serving.get((candidate.namespace, candidate.workload), []))
        for label, job in running.items():
            if label.startswith(_PREFIX):
                with surviving("follow a validation Job"):
                    self._follow(label, job, label in candidates)

    def _create(self, label: str, key: str, candidate: Generation, siblings: list[Pod]) -> None:
        """The Job copies the publisher or, if that is gone, another pod of its workload that had the same key."""
        alike = sorted(
            (pod for pod in siblings if pod.key == key), key=lambda pod: pod.subject.name != candidate.publisher
        )
        source = self._kube.get("pods", candidate.namespace, alike[0].subject.name) if alike else None
        if source is None:
            return
        self._not_before[label] = time.time() + 60
        if not pods.can_run_alone(source):
            self._not_before[label] = time.time() + _RETRY_SECONDS
            message = (
                "No Job can try this pod's cache, since a copy would join its peers or router. Use Auto or Canary."
            )
            events.emit(self._kube, alike[0].subject, label, "WarmstartNoJob", message, warning=False)
            return
        node = self._kube.get("nodes", None, source["spec"]["nodeName"]) or {}
        seconds = int(_QUEUE_SECONDS + 3 * candidate.build.cold.ready_seconds)
        job = engine_jobs.job_for(source, f"warmstart-{label}", label, candidate.workload, seconds)
        self._kube.create("jobs", candidate.namespace, engine_jobs.pin(job, node, f"{self._settings.name}-lowest"))

    def _follow(self, label: str, job: Json, is_open: bool) -> None:
        namespace = job["metadata"]["namespace"]
        found = engine_jobs.progress(job, job_pods(self._kube, namespace, job))
        if found.stage is Stage.UNSCHEDULABLE:
            self._tell(job, found, "WarmstartNoGPUFree")
        # Once its pod has reported, a Job runs on for the cold retry and its publish, though the Candidate is gone.
        if not found.is_pending or not (is_open or found.key):
            self._not_before[label] = time.time() + _RETRY_SECONDS
            if not found.is_pending:
                self._tell(job, found, "WarmstartValidated" if found.stage is Stage.PROVEN else "WarmstartNotValidated")
            self._kube.delete("jobs", namespace, job["metadata"]["name"])

    def _tell(self, job: Json, found: Progress, reason: str) -> None:
        subject = EventTarget("batch/v1", "Job", *(job["metadata"][field] for field in ("namespace", "name", "uid")))
        events.emit(self._kube, subject, reason, reason, found.message, warning=found.stage is not Stage.PROVEN)
