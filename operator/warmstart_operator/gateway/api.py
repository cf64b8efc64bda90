"""The HTTP API through which agents use the registry."""

import logging
import time
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from warmstart.errors import RefusedError, StoreError, WarmstartError
from warmstart.model import compatibility
from warmstart.model.messages import (
    FOR_BUILDS,
    AcquireRequest,
    Commit,
    InUse,
    LeaseRequest,
    LinkRequest,
    Problem,
    PublishReport,
    Receipt,
    Report,
)
from warmstart.policy import Mode
from warmstart.reasons import Outcome, Reason
from warmstart.registry.session import Session
from warmstart.rules import blame
from warmstart_operator.api import names
from warmstart_operator.caches import Caches
from warmstart_operator.gateway.auth import AuthenticatedPod, UnknownCallerError
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Kube, KubeError
from warmstart_operator.kube.start_status import StartStatus
from warmstart_operator.metrics.collectors import GatewayMetrics

log = logging.getLogger("warmstart")
_DIFFERENCES_SHOWN = 12


def error_response(error: WarmstartError, capabilities: Collection[str]) -> tuple[int, bytes]:
    """The HTTP status and body for an error. An agent retries after 401 and 5xx."""
    is_transient = error.reason in (Reason.STORE_UNAVAILABLE, Reason.GATEWAY_UNAVAILABLE)
    status = 503 if is_transient and not isinstance(error, RefusedError) else 403
    problem = Problem(compatibility.downgrade(error.reason, capabilities), str(error)[:1000])
    return 401 if isinstance(error, UnknownCallerError) else status, msgspec.json.encode(problem)


class Api:
    """Serves the agents' requests."""

    def __init__(self, kube: Kube, caches: Caches, metrics: GatewayMetrics) -> None:
        self._kube = kube
        self._caches = caches
        self._metrics = metrics
        self._operations: dict[str, tuple[Any, Callable[[AuthenticatedPod, Any], object]]] = {
            "guess": (dict, lambda who, _: self._use(who, lambda session: session.prefetch())),
            "borrow": (AcquireRequest, lambda who, ask: self._use(who, lambda session: session.borrow(ask))),
            "report": (Report, self._report),
            "published": (PublishReport, self._published),
        }
        self._add_operations("", lambda session: session)
        self._add_operations(FOR_BUILDS, Session.for_builds)

    def _add_operations(self, prefix: str, part: Callable[[Session], Session]) -> None:
        def add(name: str, kind: Any, method: Callable[[Session, Any], object]) -> None:
            self._operations[prefix + name] = (
                kind,
                lambda who, message: self._use(who, lambda s: method(part(s), message)),
            )

        add("acquire", AcquireRequest, Session.acquire)
        add("in-use", InUse, Session.in_use)
        add("lease", LeaseRequest, Session.lease)
        add("commit", Commit, Session.commit)
        self._operations[prefix + "link"] = LinkRequest, lambda who, request: part(self._session(who)).link(request)

    def handle(self, operation: str, who: AuthenticatedPod, body: bytes, capabilities: Collection[str]) -> bytes:
        """The body of the answer. Raises WarmstartError for `error_response`."""
        if operation not in self._operations:
            raise RefusedError(f"there is no operation {operation[:40]!r}; upgrade the operator")
        kind, perform = self._operations[operation]
        try:
            message = msgspec.json.decode(body, type=kind)
        except (ValueError, RecursionError) as error:
            raise RefusedError(f"the request is malformed: {error}") from error
        if not compatibility.is_understood(message):  # The agent then sends it again, in older terms.
            raise RefusedError("the request holds a value that this release does not know; upgrade the operator")
        return msgspec.json.encode(compatibility.downgrade(perform(who, message), capabilities))

    def _session(self, who: AuthenticatedPod) -> Session:
        cache = self._caches.find(who.cache, who.caller.namespace)
        if cache.spec.mode is Mode.OFF:
            raise RefusedError("", Reason.MODE_OFF)
        namespace = who.caller.namespace
        return Session(cache.registry, cache.scope(namespace), who.caller, cache.read_scopes(namespace))

    def _use(self, who: AuthenticatedPod, action: Callable[[Session], Any]) -> Any:
        try:
            result = action(self._session(who))
        except StoreError:
            self._metrics.store_request(who.cache, False)
            raise
        self._metrics.store_request(who.cache, True)
        return result

    def _report(self, who: AuthenticatedPod, report: Report) -> Receipt:
        if report.outcome is Outcome.FAILED or report.stop or report.bad_answer:
            pod = self._kube.get("pods", who.pod.namespace, who.pod.name)
            if pod is None or pod["metadata"]["uid"] != who.pod.uid or pods.is_leaving(pod):
                report = blame.excuse(report)
        receipt = Receipt(report.message())
        try:
            receipt = self._use(who, lambda session: session.report(report))
        except RefusedError:
            pass  # The pod may use no store, so the report is only shown.
        finally:
            if report.is_shown:
                self._announce(who, report, receipt)  # Also if the store is down, so that users see why.
        return receipt

    def _announce(self, who: AuthenticatedPod, report: Report, receipt: Receipt) -> None:
        status = StartStatus(
            outcome=report.outcome,
            reason=report.reason,
            message=receipt.message,
            key=report.key,
            start=report.start,
            at=round(time.time(), 3),
            differences=receipt.differences[:_DIFFERENCES_SHOWN],
            generation=report.generation or "",
            timings=report.timings if report.timings.phases() else None,
            cold=report.cold,
        )
        if start_status.emit_start(self._kube, who.pod, status):
            self._metrics.start(who.caller, report)
        self._annotate(who, names.START, status)

    def _published(self, who: AuthenticatedPod, report: PublishReport) -> None:
        if start_status.emit_publication(self._kube, who.pod, report):
            self._metrics.publish(who.caller, report)
        self._annotate(who, names.PUBLISHED, report)

    def _annotate(self, who: AuthenticatedPod, name: str, value: StartStatus | PublishReport) -> None:
        try:
            start_status.annotate(self._kube, who.pod, name, value)
        except KubeError as error:
            log.warning("could not annotate the pod %s/%s: %s", who.pod.namespace, who.pod.name, error)
