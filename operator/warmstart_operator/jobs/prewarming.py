"""Builds and validates a server's caches before its rollout."""

from warmstart.errors import RefusedError
from warmstart_operator.jobs import conflicts, copies
from warmstart_operator.jobs.copies import Copy, Round
from warmstart_operator.jobs.progress import Progress, Stage
from warmstart_operator.jobs.runner import Runner
from warmstart_operator.jobs.servers import Server
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, Kube


def label_of(server: Server, owner: Json | None = None) -> str:
    return f"prewarm-{pods.fingerprint([server.workload, server.pods, server.config_maps, owner])}"


def refusal(why: object) -> Progress:
    return Progress(Stage.FAILED, f"No Job can pre-warm it, because {why}.")


class Prewarm:
    """The Jobs that pre-warm one server."""

    def __init__(self, kube: Kube, namespace: str, server: Server, seconds: int, owner: Json | None = None) -> None:
        self._kube = kube
        self._server = server
        self._seconds = seconds
        self._owner = owner
        self.label = label_of(server, owner)
        self._runner = Runner(kube, namespace, self.label)

    def step(self) -> Progress:
        """Creates or replaces Jobs if that is due. After PROVEN or FAILED, record the result and call `clean`."""
        found = self._runner.step(self._runner.latest(), self._make, tries_what_it_built=True)
        return refusal(found.message) if found.stage is Stage.REFUSED else found

    def clean(self) -> None:
        self._runner.clean()

    def _make(self, turn: Round) -> Copy:
        made = copies.of(self._server, turn, self._seconds)
        made.jobs[0]["metadata"]["ownerReferences"] = [self._owner] if self._owner else []
        running = conflicts.running_pods(self._kube, turn.namespace, made.specs)
        for pod, spec in zip(self._server.pods, made.specs, strict=True):
            in_use = conflicts.in_use(spec.get("volumes") or [], running)
            why = conflicts.claim_in_the_way(spec, running)
            if why := why or conflicts.volume_in_the_way(self._kube, turn.namespace, pod, in_use):
                raise RefusedError(why)
            conflicts.make_read_only(in_use)
        return made
