"""Runs a copy of the server to try each Candidate that no serving pod will."""

import asyncio
import time
from dataclasses import dataclass, replace

from cachetools import LRUCache

from warmstart.errors import RefusedError
from warmstart.model import keys
from warmstart.model.records import Generation
from warmstart.registry.catalog import Entry
from warmstart.rules import lifecycle
from warmstart_operator.api import names
from warmstart_operator.api.crds import CacheSpec
from warmstart_operator.controller.compilecache import CompileCaches
from warmstart_operator.controller.index import Index, Pod, Workload, WorkloadRef
from warmstart_operator.jobs import conflicts, servers, validating
from warmstart_operator.jobs.copies import Copy, Round
from warmstart_operator.jobs.progress import Expected, Progress, Stage
from warmstart_operator.jobs.runner import Runner
from warmstart_operator.jobs.validating import NotYetError
from warmstart_operator.kube import events, pods, start_status
from warmstart_operator.kube.client import Kube, dig
from warmstart_operator.kube.events import EventTarget
from warmstart_operator.settings import Settings

_PREFIX = "validate-"
# How long a Job may wait for a GPU.
_QUEUE_SECONDS = 3600
# How long after a Job that validated nothing the next may be made for the same Candidate. It doubles each time.
_RETRY_SECONDS = 3600
# How long the watch may take to show a Job that was just made.
_WATCH_SECONDS = 60
# A ResourceQuota may be created while a Job waits, and a group's progress depends on the time.
_CHECK_SECONDS = 10
_EVENTS = {
    Stage.UNSCHEDULABLE: "WarmstartNoGPUFree",
    Stage.PROVEN: "WarmstartValidated",
    Stage.BUILT: "WarmstartNotValidated",
    Stage.FAILED: "WarmstartNotValidated",
    Stage.REFUSED: "WarmstartNotValidated",
}


def is_validation(label: str) -> bool:
    return label.startswith(_PREFIX)


@dataclass(frozen=True)
class _Waiting:
    """A Candidate, with its entry and the spec that governs it."""

    spec: CacheSpec
    entry: Entry
    candidate: Generation

    @property
    def spans_pods(self) -> bool:
        return keys.spans_pods(self.entry.record.factors)

    @property
    def label(self) -> str:
        """The pods of a server each have a Candidate, and one copy tries them all."""
        candidate = self.candidate
        is_group = self.spans_pods or candidate.workload.startswith(f"{servers.LEADER_WORKER_SET}/")
        return _PREFIX + (pods.fingerprint([candidate.namespace, candidate.workload]) if is_group else candidate.id)


@dataclass(frozen=True)
class _Source:
    """What to copy: a pod that had the Candidate's key, or a workload that was scaled to zero."""

    waiting: _Waiting
    found: Pod | Workload
    # The generations of all the label's Candidates, by key.
    candidates: dict[str, str]


class ValidationJobs:
    """Reconciles the Jobs that have one label."""

    def __init__(self, kube: Kube, settings: Settings, index: Index, caches: CompileCaches) -> None:
        self._kube = kube
        self._settings = settings
        self._index = index
        self._caches = caches
        # By generation: when it may get a Job, and how many it has had.
        self._not_before: dict[str, float] = {}
        self._ended = LRUCache[str, int](10_000)
        # The labels of Jobs whose Candidate still existed at their last reconcile.
        self._awaited: set[str] = set()

    def labels(self) -> set[str]:
        """The labels of the Jobs that may have to be created or deleted after a store has changed."""
        found = {each.label for each in self._waiting()}
        running = {job.label for job in self._index.all_jobs() if is_validation(job.label)}
        self._awaited &= running
        return (found - running) | (self._awaited - found)

    async def reconcile(self, label: str) -> float | None:
        now, jobs = time.time(), [job for job in self._index.all_jobs() if job.label == label]
        self._not_before = {each: at for each, at in self._not_before.items() if at > now}
        found = [each for each in self._waiting() if each.label == label]
        for namespace, cache in {job.subject.namespace: job.cache for job in jobs}.items():
            is_wanted = bool(found) or self._caches.awaits_listing(cache)
            (self._awaited.add if is_wanted else self._awaited.discard)(label)
            source = self._source(found, found)
            for generation in await asyncio.to_thread(self._follow, namespace, label, source, is_wanted):
                self._ended[generation] = self._ended.get(generation, 0) + 1
                self._not_before[generation] = now + _RETRY_SECONDS * 2 ** min(self._ended[generation] - 1, 8)
        if jobs:
            return _CHECK_SECONDS
        free = [each for each in found if each.candidate.id not in self._not_before]
        if not (due := [each for each in free if lifecycle.wants_job(each.entry.record, each.spec, now)]):
            times = [each.candidate.published_at + each.spec.limits.job_after_seconds - now for each in free]
            return min((each for each in times if each > 0), default=None)
        if source := self._source(due, found):
            try:
                seconds = await asyncio.to_thread(self._create, label, source)
            except NotYetError:
                return _CHECK_SECONDS
            self._not_before |= dict.fromkeys(source.candidates.values(), now + seconds)
        return None

    def _waiting(self) -> list[_Waiting]:
        found = self._caches.candidates()
        return [_Waiting(spec, entry, entry.record.candidate) for spec, entry in found if entry.record.candidate]

    def _source(self, due: list[_Waiting], all_of_label: list[_Waiting]) -> _Source | None:
        """Prefers the newest Candidate's publisher. If that is gone, another pod with the same key will do."""
        candidates = {each.entry.key: each.candidate.id for each in all_of_label}
        for waiting in sorted(due, key=lambda each: -each.candidate.published_at):
            ref = WorkloadRef(waiting.candidate.namespace, waiting.candidate.workload)
            siblings = self._index.serving_pods(ref)
            alike = [pod for pod in siblings if pod.key == waiting.entry.key]
            alike.sort(key=lambda pod: pod.subject.name != waiting.candidate.publisher)
            if found := (alike[0] if alike else None) if siblings else self._index.workload(ref):
                return _Source(waiting, found, candidates)
        return None

    def _create(self, label: str, source: _Source) -> float:
        """Returns how long to wait before another attempt."""
        runner = Runner(self._kube, source.found.subject.namespace, label)
        found = runner.step([], lambda turn: self._copy(source, turn), tries_what_it_built=False)
        if found.stage is not Stage.REFUSED:
            return _WATCH_SECONDS
        message = (
            f"No Job can validate this cache, because {found.message}. "
            "With `validation: Auto` or `Canary` in the CompileCache, the next new pod validates it."
        )
        events.emit(self._kube, source.found.subject, label, "WarmstartNoJob", message, warning=False)
        return _RETRY_SECONDS

    def _copy(self, source: _Source | None, turn: Round) -> Copy:
        if source is None:
            raise RefusedError("the pods that it copied are gone")
        waiting, subject = source.waiting, source.found.subject
        if (body := self._kube.get(f"{subject.kind.lower()}s", subject.namespace, subject.name)) is None:
            raise NotYetError
        if isinstance(source.found, Pod):
            server = validating.running_server(self._kube, body, spans_pods=waiting.spans_pods)
            expected = validating.expected_of(server, source.candidates)
        elif waiting.spans_pods or names.CACHE not in pods.annotations(dig(body, "spec", "template")):
            raise RefusedError("none of its pods is running")
        else:
            server = servers.of_manifest({**body, "kind": subject.kind}, body["spec"]["template"])
            expected = [Expected(waiting.entry.key, waiting.candidate.id)]
        seconds = int(_QUEUE_SECONDS + 3 * waiting.candidate.build.cold.ready_seconds)
        turn = replace(turn, expected=turn.expected or expected)
        return validating.copy_of(self._kube, server, turn, seconds, f"{self._settings.name}-lowest")

    def _follow(self, namespace: str, label: str, source: _Source | None, is_wanted: bool) -> list[str]:
        """Deletes the Jobs once they are over, and then returns the generations that they were to try."""
        runner = Runner(self._kube, namespace, label)
        if not (jobs := runner.latest()):
            return []
        try:
            found = runner.step(jobs, lambda turn: self._copy(source, turn), tries_what_it_built=False)
        except NotYetError:
            found = Progress(Stage.FAILED, "The Jobs were deleted, because the pods that they copy are changing.")
        for spec in (job["spec"]["template"]["spec"] for job in jobs if found.is_pending):
            if why := conflicts.quota_in_the_way(self._kube, namespace, spec):
                found = Progress(Stage.FAILED, f"The Job was deleted, because {why}.")
        if reason := _EVENTS.get(found.stage):
            subject = EventTarget.of("batch/v1", "Job", jobs[0])
            events.emit(self._kube, subject, reason, reason, found.message, warning=found.stage is not Stage.PROVEN)
        # Once a pod has reported, the copy runs on without its Candidate: it still has to retry cold and publish.
        if found.is_pending and (is_wanted or any(each.key for each in (found, *found.members))):
            return []
        runner.clean()
        return [each.generation for job in jobs if (each := start_status.read(job, names.CANDIDATE, Expected))]
