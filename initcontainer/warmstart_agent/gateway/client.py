"""The registry as a pod reaches it: through the gateway, with the pod's own token."""

import copy
import os
import ssl
from pathlib import Path
from typing import TypeVar

import msgspec
import urllib3

from warmstart.archive.manifest import Blobs
from warmstart.errors import TYPED_REFUSALS, GatewayError, RefusedError, StoreError
from warmstart.model.messages import (
    FOR_BUILDS,
    AcquireRequest,
    Activity,
    Commit,
    Damage,
    Grant,
    InputsReply,
    InputsRequest,
    InUse,
    LaunchReply,
    LaunchRequest,
    LaunchResult,
    Lease,
    LeaseRequest,
    Link,
    LinkRequest,
    Loans,
    PrefetchReply,
    Problem,
    PublishReport,
)
from warmstart.model.reports import Receipt, Report
from warmstart.reasons import Reason
from warmstart.stores.presigned import Transfers
from warmstart_hook import layout

T = TypeVar("T")
_ERRORS = {kind.reason: kind for kind in TYPED_REFUSALS}


class GatewayClient:
    """The registry, through the gateway's HTTP API."""

    def __init__(self, url: str, ca_pem: str, token: Path, name: str = "") -> None:
        """`name` is the one in the gateway's certificate, if the URL has another."""
        self.transfers = Transfers()
        self._url = url
        self._prefix = ""
        self._token = token
        self._pool = urllib3.PoolManager(
            maxsize=8,
            # The handshake counts as connecting, and is slow while a whole fleet starts.
            timeout=urllib3.Timeout(connect=3, read=30),
            # Every call may be repeated. A new connection may reach another replica.
            retries=urllib3.Retry(total=2, allowed_methods=None, backoff_factor=0.2, redirect=False),
            ssl_context=ssl.create_default_context(cadata=ca_pem) if ca_pem else None,
            server_hostname=name or None,
        )

    @classmethod
    def from_environment(cls) -> "GatewayClient":
        return cls(
            os.environ[layout.GATEWAY_VARIABLE],
            os.environ.get(layout.GATEWAY_CA_VARIABLE, ""),
            Path(os.environ[layout.TOKEN_FILE_VARIABLE]),
            os.environ.get(layout.GATEWAY_NAME_VARIABLE, ""),
        )

    def prefetch(self) -> PrefetchReply:
        return self.call("prefetch", {}, PrefetchReply)

    def launch(self, request: LaunchRequest) -> LaunchReply:
        return self.call("launch", request, LaunchReply)

    def launched(self, result: LaunchResult) -> None:
        self.call("launched", result, object)

    def inputs(self, request: InputsRequest) -> InputsReply:
        return self.call("inputs", request, InputsReply)

    def acquire(self, request: AcquireRequest) -> Grant:
        return self.call("acquire", request, Grant)

    def borrow(self, request: AcquireRequest) -> Loans:
        return self.call("borrow", request, Loans)

    def for_builds(self) -> "GatewayClient":
        client = copy.copy(self)
        client._prefix = FOR_BUILDS
        return client

    def report(self, report: Report) -> Receipt:
        return self.call("report", report, Receipt)

    def damaged(self, damage: Damage) -> None:
        self.call("damaged", damage, object)

    def in_use(self, message: InUse) -> None:
        self.call("in-use", message, object)

    def lease(self, request: LeaseRequest) -> Lease:
        return self.call("lease", request, Lease)

    def commit(self, commit: Commit) -> None:
        self.call("commit", commit, object)

    def activity(self, activity: Activity) -> None:
        self.call("activity", activity, object)

    def published(self, report: PublishReport) -> None:
        self.call("published", report, object)

    def blobs(self, key: str, generation: str) -> Blobs:
        return _LinkedBlobs(self, key, generation)

    def call(self, operation: str, message: object, kind: type[T]) -> T:
        body = msgspec.json.encode(message)
        try:
            headers = {
                "Authorization": f"Bearer {self._token.read_text().strip()}",
                "Content-Type": "application/json",
            }
            response = self._pool.request("POST", f"{self._url}/v1/{self._prefix}{operation}", body, headers=headers)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = getattr(error, "reason", None) or error
            raise GatewayError(f"{self._url} did not answer ({type(cause).__name__})") from error
        try:
            if response.status == 200:
                return msgspec.json.decode(response.data, type=kind)
            problem = msgspec.json.decode(response.data, type=Problem)
        except ValueError as error:
            raise GatewayError(
                f"{self._url} answered HTTP {response.status} with a body that is not a warmstart reply"
            ) from error
        reason = problem.reason
        if reason in _ERRORS:
            raise _ERRORS[reason](problem.detail)
        if response.status < 500 and response.status != 401:
            raise RefusedError(problem.detail, reason)
        raise (StoreError if reason is Reason.STORE_UNAVAILABLE else GatewayError)(problem.detail)


class _LinkedBlobs:
    """One generation's packs and manifest, through URLs that the gateway presigns."""

    def __init__(self, client: GatewayClient, key: str, generation: str) -> None:
        self._client = client
        self._place = (key, generation)

    def get(self, digest: str) -> bytes | None:
        return self._client.transfers.get(lambda: self._client.call("link", LinkRequest(*self._place, digest), Link))

    def put(self, digest: str, data: bytes) -> None:
        request = LinkRequest(*self._place, digest, "PUT", len(data))
        self._client.transfers.put(lambda: self._client.call("link", request, Link), data)
