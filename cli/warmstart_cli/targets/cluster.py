"""A cluster as a target. Reading needs only a namespace's view rights; changing needs exec on the controller."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from warmstart.admin.actions import Finding, attempt
from warmstart.admin.gc_plan import Removal
from warmstart.errors import WarmstartError
from warmstart.model.reports import StartSummary
from warmstart.registry.catalog import EntryView
from warmstart_cli.targets import kubeconfig, pending_status, pod_exec, reachability
from warmstart_cli.targets.base import latest_start, user
from warmstart_operator.api import names
from warmstart_operator.api.admin_messages import (
    AdminReply,
    AdminRequest,
    Collect,
    Delete,
    Doctor,
    Keys,
    Pin,
    Quarantine,
    Release,
    Resume,
    Verify,
)
from warmstart_operator.api.crds import CACHES, ENTRIES
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Json, KubeError, dig

T = TypeVar("T")
_OURS = "app.kubernetes.io/name=warmstart"
_INSTALL = "Install the Helm chart."


class ClusterTarget:
    """The CompileCaches of a cluster."""

    def __init__(self, context: str | None, namespace: str | None, everywhere: bool, cache: str | None) -> None:
        self._kube, default = kubeconfig.connect(context)
        self._namespace = None if everywhere else namespace or default
        self._chosen = None if everywhere else namespace
        self._cache = cache or ""
        self._listed: list[tuple[EntryView, str]] = []

    def entries(self, prefix: str = "") -> list[EntryView]:
        start = prefix.lower()[: names.KEY_START_LENGTH]
        is_label = len(start) == names.KEY_START_LENGTH and start.isascii() and start.isalnum()
        found = self._items(ENTRIES, self._namespace, f"{names.KEY_START}={start}" if is_label else "")
        self._listed = [
            (msgspec.convert(each["status"], EntryView), each["spec"]["cache"])
            for each in found
            if self._cache in ("", each["spec"]["cache"]) and each["spec"]["key"].startswith(prefix.lower())
        ]
        return [entry for entry, _ in self._listed]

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

    def pending_status_of(self, pod: str) -> StartSummary | str | None:
        found = self._kube.items("pods", self._namespace, fieldSelector=f"metadata.name={pod}")
        return next((pending_status.of(each) for each in found if names.START not in pods.annotations(each)), None)

    def newest_pod(self, workload: str) -> str:
        listed = self._kube.items("pods", self._namespace, metadata_only=True)
        found = [pod for pod in listed if pods.workload(pod) == workload and names.JOB not in pods.labels(pod)]
        if not found:
            raise WarmstartError(f"{workload} has no pods here; give its namespace with -n")
        newest = max(
            found, key=lambda pod: (names.START in pods.annotations(pod), pod["metadata"]["creationTimestamp"])
        )
        return str(newest["metadata"]["name"])

    def quarantine(self, entry: EntryView, why: str) -> None:
        self._ask(Quarantine(*self._address(entry), user(), why), object)

    def release(self, entry: EntryView, discard: bool) -> None:
        self._ask(Release(*self._address(entry), user(), discard), object)

    def pin(self, entry: EntryView, pinned: bool) -> None:
        self._ask(Pin(*self._address(entry), pinned), object)

    def delete(self, entry: EntryView, force: bool) -> None:
        self._ask(Delete(*self._address(entry), force), object)

    def resume(self) -> list[str]:
        return self._ask(Resume(), str)

    def verify(self, entry: EntryView | None) -> list[Finding]:
        return self._ask(Verify(*self._address(entry)) if entry else Verify(self._cache, self._chosen or ""), Finding)

    def collect(self, dry_run: bool, untrusted: bool) -> list[Removal]:
        return self._ask(Collect(self._cache, self._chosen or "", dry_run=dry_run, untrusted=untrusted), Removal)

    def public_keys(self, rotate: bool) -> list[str]:
        return self._ask(Keys(rotate=rotate), str)

    def examine(self) -> list[Finding]:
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

    def _address(self, entry: EntryView) -> tuple[str, str, str, bool]:
        cache = next(cache for listed, cache in self._listed if listed is entry)
        return cache, entry.namespace, entry.key, entry.scope.of_builds

    def _items(self, resource: str, namespace: str | None, selector: str = "") -> Iterator[Json]:
        try:
            # Only the API server's cache, which version 0 asks for, selects without decoding every object.
            yield from self._kube.items(resource, namespace, labelSelector=selector, resourceVersion=selector and "0")
        except KubeError as error:
            if error.status != 404:
                raise
            raise WarmstartError(f"this cluster has no {resource}, so warmstart is not installed") from error

    def _check_resources(self) -> str:
        next(self._items(ENTRIES, "default"), None)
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

    def _ask(self, request: AdminRequest, kind: type[T]) -> list[T]:
        pod = self._ready("controller")[0]
        command = ["python", "-m", "warmstart_operator", "admin", msgspec.json.encode(request).decode()]
        printed, errors = pod_exec.execute(self._kube, pod, pod["spec"]["containers"][0]["name"], command)
        try:
            answer = msgspec.json.decode(printed, type=AdminReply[msgspec.Raw])
        except ValueError as error:
            raise WarmstartError(f"the controller gave no answer: {errors[-500:]}") from error
        if answer.error:
            raise WarmstartError(answer.error)
        return [msgspec.json.decode(each, type=kind) for each in answer.results]
