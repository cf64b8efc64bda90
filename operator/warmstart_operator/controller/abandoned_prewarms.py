"""Deletes the Jobs of a `warmstart prewarm` that was killed, once they have done what they can without it."""

import asyncio
import time
from typing import NamedTuple

from warmstart_operator.controller.index import Index
from warmstart_operator.jobs.runner import Runner
from warmstart_operator.kube.client import Kube

# The command looks every second, and ends a round as soon as it is over.
_PATIENCE_SECONDS = 30.0


class PrewarmRef(NamedTuple):
    """The Jobs of one pre-warm."""

    namespace: str
    label: str


class AbandonedPrewarms:
    """Reconciles the Jobs that no workload owns."""

    def __init__(self, kube: Kube, index: Index) -> None:
        self._kube = kube
        self._index = index
        # The first Job's UID, and since when its round has been over.
        self._over: dict[PrewarmRef, tuple[str, float]] = {}

    async def reconcile(self, ref: PrewarmRef) -> float | None:
        if not any((job.ref.namespace, job.label) == ref and not job.owners for job in self._index.all_jobs()):
            self._over.pop(ref, None)
            return None
        await asyncio.to_thread(self._check, ref)
        return _PATIENCE_SECONDS

    def _check(self, ref: PrewarmRef) -> None:
        runner, now = Runner(self._kube, *ref), time.monotonic()
        uid, since = self._over.pop(ref, ("", now))
        if (jobs := runner.latest()) and not runner.progress(jobs).is_pending:
            self._over[ref] = jobs[0]["metadata"]["uid"], since if uid == jobs[0]["metadata"]["uid"] else now
            if now >= self._over[ref][1] + _PATIENCE_SECONDS:
                runner.clean()
