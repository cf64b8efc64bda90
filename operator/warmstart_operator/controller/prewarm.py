"""Pre-warms each new revision of a Deployment that is at zero replicas and has asked for it."""

from warmstart_operator.api import names
from warmstart_operator.controller import conditions
from warmstart_operator.controller.conditions import ConditionUpdate
from warmstart_operator.controller.fleet import Deployment, Fleet
from warmstart_operator.jobs.engine_jobs import Stage
from warmstart_operator.jobs.prewarming import Prewarm
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, Kube, dig
from warmstart_operator.loops import surviving

_JOB_SECONDS = 3 * 3600
_VERDICTS = {
    Stage.WAITING: ("Unknown", "Prewarming"),
    Stage.UNSCHEDULABLE: ("Unknown", "NoGPUFree"),
    Stage.PROVEN: ("True", "Prewarmed"),
    Stage.FAILED: ("False", "PrewarmFailed"),
}


class RevisionPrewarmer:
    """Runs the pre-warm Jobs that Deployments ask for."""

    def __init__(self, kube: Kube, fleet: Fleet) -> None:
        self._kube = kube
        self._fleet = fleet

    def tick(self) -> None:
        for deployment in self._fleet.deployments():
            with surviving("pre-warm a Deployment"):
                said = deployment.conditions.get(names.PREWARMED_CONDITION, {})
                if not _is_current(said, deployment.prewarm) and said.get("status") == "Unknown":
                    self._delete_jobs(deployment)
                    conditions.write(self._kube, deployment, names.PREWARMED_CONDITION, None)
                elif deployment.prewarm and not _is_done(said, deployment.prewarm):
                    self._step(deployment)

    def _step(self, deployment: Deployment) -> None:
        subject = deployment.subject
        body = self._kube.get("deployments", subject.namespace, subject.name)
        if body is None or Deployment.of(body).prewarm != deployment.prewarm:
            return
        if _is_done(pods.condition(body, names.PREWARMED_CONDITION), deployment.prewarm):
            return  # The watch has yet to bring our own last write.
        owner = {"apiVersion": subject.api_version, "kind": subject.kind, "name": subject.name, "uid": subject.uid}
        workload = f"Deployment/{subject.name}"
        prewarm = Prewarm(self._kube, subject.namespace, workload, body["spec"]["template"], _JOB_SECONDS, owner)
        found = prewarm.step()
        message = f"Template {deployment.prewarm}: {found.message}"
        verdict = ConditionUpdate(*_VERDICTS[found.stage], message, found.stage in (Stage.UNSCHEDULABLE, Stage.FAILED))
        conditions.write(self._kube, deployment, names.PREWARMED_CONDITION, verdict)
        if not found.is_pending:
            prewarm.clean()

    def _delete_jobs(self, deployment: Deployment) -> None:
        """The template has changed, or real pods need the GPU."""
        namespace = deployment.subject.namespace
        for job in self._kube.items("jobs", namespace, labelSelector=names.JOB):
            if any(owner["uid"] == deployment.subject.uid for owner in dig(job, "metadata", "ownerReferences") or []):
                self._kube.delete("jobs", namespace, job["metadata"]["name"])


def _is_current(said: Json, template: str) -> bool:
    return str(said.get("message")).startswith(f"Template {template}:")


def _is_done(said: Json, template: str) -> bool:
    return _is_current(said, template) and said["status"] != "Unknown"
