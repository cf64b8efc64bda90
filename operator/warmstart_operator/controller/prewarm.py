"""Pre-warms each new pod template of a Deployment that has asked for it, while it is paused or at zero replicas."""

import asyncio
from collections.abc import Collection, Sequence

from cachetools import LRUCache

from warmstart.errors import RefusedError
from warmstart_operator.api import names
from warmstart_operator.controller import conditions
from warmstart_operator.controller.conditions import ConditionUpdate
from warmstart_operator.controller.index import Index, Job, Workload, WorkloadRef
from warmstart_operator.jobs import prewarming, servers
from warmstart_operator.jobs.prewarming import Prewarm
from warmstart_operator.jobs.progress import Stage
from warmstart_operator.kube import events, state
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings

_JOB_SECONDS = 3 * 3600
# Followed by a Deployment's UID, a key of the state ConfigMap. Its value is the fingerprint of the pod template whose
# pre-warm ended last. A Deployment's condition has no field for that.
_FINISHED = "prewarmed."
_CANNOT_ACT = (
    f"{names.PREWARM} acts only on a Deployment that is paused or at zero replicas, since a rollout does not wait for "
    "it. Pause the Deployment before you change its template, or run `warmstart prewarm` from a hook."
)
_CONDITIONS = {
    Stage.WAITING: ("Unknown", "Prewarming"),
    Stage.UNSCHEDULABLE: ("Unknown", "NoGPUFree"),
    Stage.PROVEN: ("True", "Prewarmed"),
    Stage.FAILED: ("False", "PrewarmFailed"),
}


class DeploymentPrewarm:
    """Reconciles the pre-warm Jobs and the Prewarmed condition of one Deployment."""

    def __init__(self, kube: Kube, settings: Settings, index: Index) -> None:
        self._kube = kube
        self._settings = settings
        self._index = index
        self._told = LRUCache[str, bool](10_000)

    async def reconcile(self, ref: WorkloadRef) -> None:
        if deployment := self._index.workload(ref):
            jobs = [job for job in self._index.jobs(ref) if deployment.subject.uid in job.owners]
            if deployment.prewarm or jobs or _status(deployment) == "Unknown":
                await asyncio.to_thread(self._step, deployment, jobs)
            elif deployment.asks_for_prewarm and not _status(deployment) and deployment.subject.uid not in self._told:
                message = (
                    _CANNOT_ACT if deployment.annotated else f"Its pod template lacks the annotation {names.CACHE}."
                )
                reason = "WarmstartNotPrewarmed"
                await asyncio.to_thread(
                    events.emit, self._kube, deployment.subject, reason, reason, message, warning=True
                )
                self._told[deployment.subject.uid] = True

    def recorded(self) -> set[str]:
        """The UIDs of the Deployments that the state ConfigMap names."""
        stored = state.read(self._kube, self._settings)
        return {key.removeprefix(_FINISHED) for key in stored if key.startswith(_FINISHED)}

    def forget(self, uids: Collection[str]) -> None:
        if uids:
            state.write(self._kube, self._settings, {_FINISHED + uid: None for uid in uids})

    def _step(self, indexed: Workload, jobs: Sequence[Job]) -> None:
        subject = indexed.subject
        # The index may lack this reconciler's own last write, and acting on that would start the Jobs over.
        body = self._kube.get("deployments", subject.namespace, subject.name)
        if body is None or body["metadata"]["uid"] != subject.uid:
            return
        deployment, template = Workload.of(body), body["spec"]["template"]
        owner = {"apiVersion": subject.api_version, "kind": subject.kind, "name": subject.name, "uid": subject.uid}
        try:
            server = servers.of_manifest({**body, "kind": subject.kind}, template)
            prewarm, why = Prewarm(self._kube, subject.namespace, server, _JOB_SECONDS, owner), ""
        except RefusedError as refusal:
            prewarm, why = None, str(refusal)
        is_due = bool(deployment.prewarm) and not self._has_finished(deployment)
        for job in jobs:
            # Real pods need the GPU, or the template has changed.
            if not (is_due and prewarm and job.label == prewarm.label):
                self._kube.delete("jobs", subject.namespace, job.subject.name)
        if not is_due:
            if _status(deployment) == "Unknown":
                conditions.write(self._kube, deployment, names.PREWARMED_CONDITION, None)
            return
        found = prewarm.step() if prewarm else prewarming.refusal(why)
        message = f"Template {deployment.prewarm}: {found.message}"
        update = ConditionUpdate(*_CONDITIONS[found.stage], message, found.stage in (Stage.UNSCHEDULABLE, Stage.FAILED))
        conditions.write(self._kube, deployment, names.PREWARMED_CONDITION, update)
        if not found.is_pending:
            state.write(self._kube, self._settings, {_FINISHED + subject.uid: deployment.prewarm})
            if prewarm:
                prewarm.clean()

    def _has_finished(self, deployment: Workload) -> bool:
        if _status(deployment) not in ("True", "False"):
            return False
        return state.read(self._kube, self._settings).get(_FINISHED + deployment.subject.uid) == deployment.prewarm


def _status(deployment: Workload) -> str | None:
    return deployment.conditions.get(names.PREWARMED_CONDITION, {}).get("status")
