"""Builds and validates a template's cache with one Job after another. All its state is in the cluster."""

from warmstart_operator.api import names
from warmstart_operator.jobs import conflicts, engine_jobs
from warmstart_operator.jobs.engine_jobs import Expected, Progress, Stage
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, Kube

# One to build, and one to try each of the three Candidates that a key can have before it is Uncacheable.
_MOST_JOBS = 4


def job_pods(kube: Kube, namespace: str, job: Json) -> list[Json]:
    selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
    return list(kube.items("pods", namespace, labelSelector=selector))


class Prewarm:
    """The Jobs that build and validate one pod template's cache."""

    def __init__(
        self, kube: Kube, namespace: str, workload: str, template: Json, seconds: int, owner: Json | None = None
    ) -> None:
        self._kube = kube
        self._namespace = namespace
        self._workload = workload
        self._template = template
        self._seconds = seconds
        self._owner = owner
        self.label = f"prewarm-{pods.fingerprint([workload, template, owner])}"

    def step(self) -> Progress:
        """Creates or replaces a Job if that is due. After PROVEN or FAILED, record the result and call `clean`."""
        existing = self._jobs()
        if not existing:
            return self._begin(1, None)
        for old in existing[:-1]:
            self._kube.delete("jobs", self._namespace, old["metadata"]["name"])
        job = existing[-1]
        found = engine_jobs.progress(job, job_pods(self._kube, self._namespace, job))
        if found.stage is not Stage.BUILT:
            return found
        number = int(job["metadata"]["name"].rpartition("-")[2])
        if number >= _MOST_JOBS:
            return Progress(
                Stage.FAILED, f"No cache passed its trial in {number} Jobs; run `warmstart show KEY`", found.key
            )
        begun = self._begin(number + 1, Expected(found.key) if found.key else None)
        self._kube.delete("jobs", self._namespace, job["metadata"]["name"])
        return Progress(Stage.WAITING, found.message, found.key) if begun.is_pending else begun

    def clean(self) -> None:
        for job in self._jobs():
            self._kube.delete("jobs", self._namespace, job["metadata"]["name"])

    def _jobs(self) -> list[Json]:
        found = self._kube.items("jobs", self._namespace, labelSelector=f"{names.JOB}={self.label}")
        return sorted(found, key=lambda job: job["metadata"]["name"])

    def _begin(self, number: int, expected: Expected | None) -> Progress:
        name = f"warmstart-{self.label}-{number}"
        job = engine_jobs.job_for(self._template, name, self.label, self._workload, self._seconds, expected)
        job["metadata"]["ownerReferences"] = [self._owner] if self._owner else []
        spec = job["spec"]["template"]["spec"]
        running = conflicts.running_pods(self._kube, self._namespace, spec)
        in_use = conflicts.in_use(spec.get("volumes") or [], running)
        why = conflicts.claim_in_the_way(spec, running)
        if why := why or conflicts.volume_in_the_way(self._kube, self._namespace, self._template, in_use):
            return Progress(Stage.FAILED, f"No Job can pre-warm it, because {why}.")
        conflicts.make_read_only(in_use)
        self._kube.create("jobs", self._namespace, job)
        return Progress(Stage.WAITING, f"Created the Job {name}")
