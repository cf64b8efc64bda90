"""The HTTP API through which agents use the registry."""

import logging
import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from warmstart.errors import RefusedError, StoreError, WarmstartError
from warmstart.model.messages import (
    FOR_BUILDS,
    AcquireRequest,
    Activity,
    Commit,
    Damage,
    InputsRequest,
    InUse,
    LaunchRequest,
    LaunchResult,
    LeaseRequest,
    LinkRequest,
    Problem,
    PublishReport,
)
from warmstart.model.reports import Excuse, Failed, Miss, Receipt, Report, StartSummary, mark_of
from warmstart.policy import Mode
from warmstart.reasons import Reason
from warmstart.registry.session import Session
from warmstart.rules import blame
from warmstart_operator.api import names
from warmstart_operator.caches import Caches
from warmstart_operator.gateway.auth import AuthenticatedPod, UnknownCallerError
from warmstart_operator.kube import pods, start_status
from warmstart_operator.kube.client import Kube, KubeError
from warmstart_operator.metrics.collectors import GatewayMetrics

log = logging.getLogger("warmstart")
_DIFFERENCES_SHOWN = 12
# A pod that is refused for one of these uses no store, so its report is only shown.
_USES_NO_STORE = (Reason.MODE_OFF, Reason.UNKNOWN_CACHE, Reason.NAMESPACE_NOT_ALLOWED)


def error_response(error: WarmstartError) -> tuple[int, bytes]:
    """The HTTP status and body for an error. An agent retries after 401 and 5xx."""
    is_transient = error.reason in (Reason.STORE_UNAVAILABLE, Reason.GATEWAY_UNAVAILABLE)
    status = 503 if is_transient and not isinstance(error, RefusedError) else 403
    problem = Problem(error.reason, str(error)[:1000])
    return 401 if isinstance(error, UnknownCallerError) else status, msgspec.json.encode(problem)


class Api:
    """Serves the agents' requests."""

    def __init__(self, kube: Kube, caches: Caches, metrics: GatewayMetrics) -> None:
        self._kube = kube
        self._caches = caches
        self._metrics = metrics
        self._operations: dict[str, tuple[Any, Callable[[AuthenticatedPod, Any], object]]] = {
            "prefetch": (dict, lambda who, _: self._use(who, lambda session: session.prefetch())),
            "launch": (LaunchRequest, lambda who, ask: self._use(who, lambda session: session.launch(ask))),
            "launched": (LaunchResult, self._launched),
            "inputs": (InputsRequest, lambda who, ask: self._use(who, lambda session: session.inputs(ask))),
            "borrow": (AcquireRequest, lambda who, ask: self._use(who, lambda session: session.borrow(ask))),
            "activity": (Activity, self._activity),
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
        add("damaged", Damage, Session.damaged)
        add("in-use", InUse, Session.in_use)
        add("lease", LeaseRequest, Session.lease)
        add("commit", Commit, Session.commit)
        self._operations[prefix + "link"] = LinkRequest, lambda who, request: part(self._session(who)).link(request)

    def handle(self, operation: str, who: AuthenticatedPod, body: bytes) -> bytes:
        """The body of the answer. Raises WarmstartError for `error_response`."""
        if operation not in self._operations:
            raise RefusedError(f"there is no operation {operation[:40]!r}; upgrade the operator")
        kind, perform = self._operations[operation]
        try:
            message = msgspec.json.decode(body, type=kind)
        except (ValueError, RecursionError) as error:
            raise RefusedError(f"the request is malformed: {error}") from error
        return msgspec.json.encode(perform(who, message))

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

    def _excuse(self, who: AuthenticatedPod) -> Excuse:
        pod = self._kube.get("pods", who.pod.namespace, who.pod.name)
        if pod is None or pod["metadata"]["uid"] != who.pod.uid:
            return Excuse.DELETED
        return Excuse.FORCED if pods.is_disrupted(pod) else Excuse.DELETED if pods.is_leaving(pod) else Excuse.NONE

    def _launched(self, who: AuthenticatedPod, result: LaunchResult) -> None:
        if result.factors or not self._excuse(who):
            self._use(who, lambda session: session.launched(result))

    def _report(self, who: AuthenticatedPod, report: Report) -> Receipt:
        has_ended = isinstance(report, Failed) or mark_of(report) or report.reason is Reason.INTERRUPTED
        if has_ended or (isinstance(report, Miss) and report.bad_answer):
            report = blame.excuse(report, excuse) if (excuse := self._excuse(who)) else report
        receipt = Receipt(report.message())
        try:
            receipt = self._use(who, lambda session: session.report(report))
        except RefusedError as error:
            if error.reason not in _USES_NO_STORE:
                log.warning("the report of the pod %s/%s was not stored: %s", who.pod.namespace, who.pod.name, error)
                if error.reason is Reason.STORE_UNAVAILABLE:  # The agent sends it again, until the spec is mended.
                    raise StoreError(str(error)) from error
                raise
        finally:
            if report.is_shown:
                self._announce(who, report, receipt)  # Also if the store is down, so that users see why.
        return receipt

    def _announce(self, who: AuthenticatedPod, report: Report, receipt: Receipt) -> None:
        shown = replace(receipt, differences=receipt.differences[:_DIFFERENCES_SHOWN])
        status = StartSummary.of(report, shown, who.pod.name, time.time())
        self._annotate(who, names.START, status)
        if start_status.emit_start(self._kube, who.pod, status):
            self._metrics.start(who.caller, report)

    def _activity(self, who: AuthenticatedPod, activity: Activity) -> None:
        self._annotate(who, names.ACTIVITY, replace(activity, since=round(time.time() - activity.seconds), seconds=0))

    def _published(self, who: AuthenticatedPod, report: PublishReport) -> None:
        self._annotate(who, names.PUBLISHED, report)
        if start_status.emit_publication(self._kube, who.pod, report):
            self._metrics.publish(who.caller, report)

    def _annotate(self, who: AuthenticatedPod, name: str, value: msgspec.Struct) -> None:
        try:
            start_status.annotate(self._kube, who.pod, name, value)
        except KubeError as error:
            if error.is_outage:  # The agent sends the report again.
                raise
            log.warning("could not annotate the pod %s/%s: %s", who.pod.namespace, who.pod.name, error)
