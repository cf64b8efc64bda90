"""A cluster as a target. A namespace's entries need its roles `view` and `edit`; all else, exec on the controller."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, takewhile
from typing import TypeVar

import msgspec
from rich.filesize import decimal

from warmstart.admin.actions import Change, Finding, attempt
from warmstart.admin.gc_plan import Removal
from warmstart.admin.imports import Imported
from warmstart.errors import WarmstartError
from warmstart.model.reports import StartSummary
from warmstart.registry.catalog import EntrySummary, EntryView
from warmstart.registry.paths import SHARED_SCOPE
from warmstart.registry.signing import Keyring, new_private_key
from warmstart_cli.loaded_by import RunningPod
from warmstart_cli.output import note
from warmstart_cli.targets import controller_pipe, kubeconfig, pod_states, reachability
from warmstart_cli.targets.base import PodState, latest_start
from warmstart_cli.targets.mirrored import Mirrored
from warmstart_operator.api import names
from warmstart_operator.api.admin_messages import (
    AdminReply,
    AdminRequest,
    Collect,
    Doctor,
    Export,
    Import,
    Keys,
    Resume,
    Trusted,
    Verify,
)
from warmstart_operator.api.crds import CACHES, ENTRIES, REQUESTS
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, KubeError, dig

T = TypeVar("T")
_OURS = "app.kubernetes.io/name=warmstart"
_INSTALL = "Install the Helm chart, or apply its CRDs."
_ACTIVE = "status.phase!=Succeeded,status.phase!=Failed"


class ClusterTarget:
    """The CompileCaches of a cluster."""

    def __init__(self, context: str | None, namespace: str | None, everywhere: bool, cache: str | None) -> None:
        self._kube, default = kubeconfig.connect(context)
        self._namespace = None if everywhere else namespace or default
        self._chosen = None if everywhere else namespace
        self._cache = cache or ""
        self._mirrored = Mirrored(self._kube, self._namespace, self._cache)

    def summaries(self, prefix: str = "") -> list[EntrySummary]:
        return self._mirrored.summaries(prefix)

    def entries(self, prefix: str = "") -> list[EntryView]:
        return self._mirrored.entries(prefix)

    def entry_loaded(self, namespace: str, start: StartSummary) -> EntryView | None:
        try:
            for where in (start.source or namespace, None):  # Shared entries lie in the operator's namespace.
                for entry in Mirrored(self._kube, where, "").entries(start.lender or start.key):
                    if entry.namespace in (start.source or namespace, SHARED_SCOPE):
                        return entry
        except KubeError:
            note("you cannot see the entry of that cache, so an administrator must say whether it is quarantined")
        return None

    def about_stores(self) -> list[str]:
        lines = []
        with suppress(KubeError):  # A team cannot read CompileCaches.
            for cache in self._kube.items(CACHES, None):
                name, spec, status = cache["metadata"]["name"], cache["spec"], cache.get("status") or {}
                serves = any(fnmatchcase(self._namespace or each, each) for each in spec.get("namespaces") or ["*"])
                if serves and self._cache in ("", name) and "freeBytes" in status:
                    sizes = decimal(status["storedBytes"]), decimal(status["freeBytes"])
                    reads = ", ".join(spec.get("readNamespaces") or [])
                    lines.append(f"the CompileCache {name} holds {sizes[0]}, and has room for {sizes[1]} more")
                    lines[-1] += f"; its pods also load the caches of {reads}" * bool(reads)
                    lines[-1] += "; its entries are shared, and -A lists them" * bool(spec.get("shareAcrossNamespaces"))
        return lines

    def start_of(self, pod: str) -> StartSummary | None:
        """Looks at the pod, at its events, which last an hour, and then at the entries' latest starts."""
        annotated = [
            *self._kube.items("pods", self._namespace, fieldSelector=f"metadata.name={pod}"),
            *self._kube.items("events", self._namespace, fieldSelector=f"involvedObject.name={pod}"),
        ]
        found = [start for each in annotated if (start := start_status.read(each, names.START, StartSummary))]
        return (
            max(found, key=lambda start: start.at)
            if found
            else latest_start(pod, [(e.key, e.starts) for e in self.entries()])
        )

    def state_of(self, pod: str) -> PodState | None:
        return next(
            map(pod_states.of, self._kube.items("pods", self._namespace, fieldSelector=f"metadata.name={pod}")), None
        )

    def states_of(self, workload: str) -> list[PodState]:
        listed = self._kube.items("pods", self._namespace)
        own = [pod for pod in listed if pods.workload(pod) == workload and names.JOB not in pods.labels(pod)]
        own.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
        return [pod_states.of(pod) for pod in own if not pod["metadata"].get("deletionTimestamp")]

    def running_pods(self) -> list[RunningPod]:
        query = {"labelSelector": f"{names.INJECTED}=true,!{names.JOB}", "fieldSelector": _ACTIVE}
        try:
            found = list(self._kube.items("pods", None, metadata_only=True, **query))
        except KubeError as error:
            if error.status != 403 or not self._namespace:
                raise
            note(f"you cannot list the pods of other namespaces, so only those of {self._namespace} are shown")
            found = list(self._kube.items("pods", self._namespace, metadata_only=True, **query))
        return [
            RunningPod(pod["metadata"]["namespace"], pod["metadata"]["name"], pods.workload(pod), start)
            for pod in found
            if (start := start_status.read(pod, names.START, StartSummary))
        ]

    def change(self, entries: Sequence[EntrySummary], change: Change) -> list[str]:
        return self._mirrored.change(entries, change)

    def export(self, entries: Sequence[EntrySummary]) -> Iterator[bytes]:
        received = self._exchange(Export(entries=list(map(self._address, entries))))
        yield from takewhile(bool, received)
        _results(received, object)

    def trusted(self) -> Keyring:
        return Keyring(new_private_key(), self._ask(Trusted(self._cache), str))

    def import_(self, frames: Iterator[bytes]) -> list[Imported]:
        return self._ask(Import(self._cache, self._chosen or ""), Imported, frames)

    def resume(self) -> list[str]:
        return self._ask(Resume(), str)

    def verify(self, entry: EntrySummary | None) -> list[Finding]:
        return self._ask(Verify(*self._address(entry)) if entry else Verify(self._cache, self._chosen or ""), Finding)

    def collect(self, dry_run: bool, untrusted: bool) -> list[Removal]:
        return self._ask(Collect(self._cache, self._chosen or "", dry_run=dry_run, untrusted=untrusted), Removal)

    def public_keys(self, rotate: bool) -> list[str]:
        return self._ask(Keys(rotate=rotate), str)

    def examine(self) -> list[Finding]:
        try:
            next(self._kube.items(CACHES, None), None)
        except KubeError as error:
            if error.status == 403:
                return [Finding("your rights", False, str(error), "Ask an administrator. `explain` works with yours.")]
        findings = [attempt("CRDs", _INSTALL, self._check_resources)]
        if findings[0].ok:
            findings += [
                attempt("webhook", "Run `helm upgrade` to create it again.", lambda: self._webhook()["name"]),
                attempt("gateway", "Read its pods' events and logs.", lambda: f"{len(self._ready('gateway'))} Ready"),
                attempt(
                    "controller", "Read its pod's events and log.", lambda: f"{len(self._ready('controller'))} Ready"
                ),
            ]
        if all(finding.ok for finding in findings):
            bundle = self._webhook()["clientConfig"].get("caBundle", "")
            findings += self._ask(Doctor(self._cache, ca_bundle=bundle), Finding)
            if self._chosen:
                image = self._ready("controller")[0]["spec"]["containers"][0]["image"]
                findings += reachability.examine(self._kube, self._chosen, self._cache or "default", image)
        return findings

    def _address(self, entry: EntrySummary) -> tuple[str, str, str, bool]:
        return self._mirrored.place_of(entry).cache, entry.namespace, entry.key, entry.scope.of_builds

    def _items(self, resource: str, namespace: str | None) -> Iterator[Json]:
        try:
            yield from self._kube.items(resource, namespace)
        except KubeError as error:
            if error.status != 404:
                raise
            raise WarmstartError(f"this cluster has no {resource}") from error

    def _check_resources(self) -> str:
        for resource in (ENTRIES, REQUESTS):
            next(self._items(resource, "default"), None)
        found = [each["metadata"]["name"] for each in self._items(CACHES, None)]
        if not found:
            raise WarmstartError("there is no CompileCache")
        return f"installed, with the CompileCaches {', '.join(found)}"

    def _webhook(self) -> Json:
        for found in self._kube.items("mutatingwebhookconfigurations", None, labelSelector=_OURS):
            return dict(found["webhooks"][0])
        raise WarmstartError("it is not registered, so no pod is injected")

    def _ready(self, component: str) -> list[Json]:
        found = self._kube.items("pods", None, labelSelector=f"{_OURS},app.kubernetes.io/component={component}")
        # Anyone can put those labels on a pod, but only an admin can register the webhook.
        namespace = dig(self._webhook(), "clientConfig", "service", "namespace")
        ready = [
            pod
            for pod in found
            if pod["metadata"]["namespace"] == namespace
            and pods.condition(pod, "Ready").get("status") == "True"
            and not pod["metadata"].get("deletionTimestamp")
        ]
        if not ready:
            raise WarmstartError(f"no {component} pod is Ready in the namespace {namespace}")
        return ready

    def _exchange(self, request: AdminRequest, data: Iterable[bytes] = ()) -> Iterator[bytes]:
        try:
            pod = self._ready("controller")[0]
        except KubeError as error:
            if error.status == 403:
                raise WarmstartError(
                    f"this command is an administrator's, and needs exec in the controller ({error})"
                ) from error
            raise
        return controller_pipe.exchange(self._kube, pod, chain([msgspec.json.encode(request)], data))

    def _ask(self, request: AdminRequest, kind: type[T], data: Iterable[bytes] = ()) -> list[T]:
        received = self._exchange(request, data)
        next(received, None)
        return _results(received, kind)


def _results(received: Iterator[bytes], kind: type[T]) -> list[T]:
    if not (frame := next(received, b"")):
        raise WarmstartError("the controller gave no answer; see that it is of this release, and run the command again")
    answer = msgspec.json.decode(frame, type=AdminReply[msgspec.Raw])
    if answer.error:
        raise WarmstartError(answer.error)
    return [msgspec.json.decode(each, type=kind) for each in answer.results]
