"""Runs copies of a server, one round after another, for validation and pre-warm. All its state is in the cluster."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from warmstart.errors import RefusedError
from warmstart_operator.api import names
from warmstart_operator.jobs import progress
from warmstart_operator.jobs.copies import Copy, Round
from warmstart_operator.jobs.progress import Expected, Progress, Stage
from warmstart_operator.kube import start_status
from warmstart_operator.kube.client import Json, Kube, KubeError

# One to build, and a trial and a cold retry for each of the three Candidates that a key can have.
_MOST_ROUNDS = 7


class Runner:
    """The Jobs that have one label."""

    def __init__(self, kube: Kube, namespace: str, label: str) -> None:
        self._kube = kube
        self._namespace = namespace
        self._label = label

    def latest(self) -> list[Json]:
        """Returns the Jobs of the latest round, in the order of their pods, and deletes earlier ones."""
        jobs = self._jobs()
        self._delete([job for job in jobs if self._place(job)[0] < self._place(jobs[-1])[0]])
        return [job for job in jobs if self._place(job)[0] == self._place(jobs[-1])[0]]

    def progress(self, jobs: list[Json]) -> Progress:
        its_pods = list(self._kube.items("pods", self._namespace, labelSelector=f"{names.JOB}={self._label}"))
        return progress.of_round(jobs, its_pods, time.time())

    def step(self, jobs: list[Json], make: Callable[[Round], Copy], *, tries_what_it_built: bool) -> Progress:
        """Begins a round if one is due after these Jobs. When the result is not pending, record it and call `clean`."""
        if not jobs:
            return self._begin(make, Round(self._namespace, self._label))
        found, number = self.progress(jobs), self._place(jobs[0])[0]
        if found.stage is Stage.RETRY:
            expected = [start_status.read(job, names.CANDIDATE, Expected) for job in jobs]
        elif found.stage is Stage.BUILT and tries_what_it_built:
            expected = [Expected(each.key) if each.key else None for each in found.members or [found]]
        else:
            return found
        if number >= _MOST_ROUNDS:
            return replace(found, stage=Stage.FAILED, message=f"No cache passed in {number} starts. {found.message}")
        begun = self._begin(make, Round(self._namespace, self._label, number + 1, expected))
        self._delete(jobs)
        return replace(found, stage=Stage.WAITING, members=()) if begun.is_pending else begun

    def clean(self) -> None:
        self._delete(self._jobs())

    def _begin(self, make: Callable[[Round], Copy], turn: Round) -> Progress:
        try:
            made = make(turn)
        except RefusedError as refusal:
            return Progress(Stage.REFUSED, str(refusal))
        first, *rest = made.jobs
        if created := self._kube.create("jobs", self._namespace, first):
            owner = {"apiVersion": "batch/v1", "kind": "Job", **{n: created["metadata"][n] for n in ("name", "uid")}}
            try:
                for each in (*made.others, *rest):
                    each["metadata"]["ownerReferences"] = [owner]
                    self._kube.create(f"{each['kind'].lower()}s", self._namespace, each)
            except KubeError:
                with suppress(KubeError):
                    self._delete(made.jobs)
                raise
        return Progress(
            Stage.WAITING, f"Created the Job {first['metadata']['name']}{f' and {len(rest)} more' * bool(rest)}"
        )

    def _jobs(self) -> list[Json]:
        found = self._kube.items("jobs", self._namespace, labelSelector=f"{names.JOB}={self._label}")
        return sorted(found, key=self._place)

    def _place(self, job: Json) -> list[int]:
        """The numbers that end a Job's name: its round's, and in a group its pod's."""
        parts = job["metadata"]["name"].partition(self._label)[2].split("-")
        return [int(part) for part in parts if part.isdecimal()] or [0]

    def _delete(self, jobs: list[Json]) -> None:
        for job in jobs:
            self._kube.delete("jobs", self._namespace, job["metadata"]["name"])
