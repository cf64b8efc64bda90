"""Finds the pod behind a token. Nothing that an agent says about itself is believed."""

import hashlib
import threading
import time
from dataclasses import dataclass

from warmstart.errors import WarmstartError
from warmstart.model.messages import Caller
from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Kube, dig
from warmstart_operator.kube.events import EventTarget

_REMEMBERED_SECONDS = 120
_EXTRA = "authentication.kubernetes.io/"


class UnknownCallerError(WarmstartError):
    """A request's token belongs to no injected pod."""

    reason = Reason.GATEWAY_UNAVAILABLE


@dataclass(frozen=True)
class AuthenticatedPod:
    """The pod that a request came from."""

    pod: EventTarget
    caller: Caller
    cache: str


class Authenticator:
    """Turns a service account token into its pod."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._lock = threading.Lock()
        # In the order of expiry.
        self._known: dict[bytes, tuple[float, AuthenticatedPod]] = {}

    def of(self, token: str) -> AuthenticatedPod:
        digest, now = hashlib.sha256(token.encode(errors="replace")).digest(), time.monotonic()
        with self._lock:
            while self._known and self._known[oldest := next(iter(self._known))][0] < now:
                del self._known[oldest]
            if digest in self._known:
                return self._known[digest][1]
        identity = self._review(token)
        with self._lock:
            self._known.setdefault(digest, (time.monotonic() + _REMEMBERED_SECONDS, identity))
        return identity

    def _review(self, token: str) -> AuthenticatedPod:
        if not token or not token.isascii():
            raise UnknownCallerError("the request has no pod token")
        status = dig(
            self._kube.create("tokenreviews", None, {"spec": {"token": token, "audiences": [names.AUDIENCE]}}), "status"
        )
        account = (dig(status, "user", "username") or "").split(":")
        name, uid = (dig(status, "user", "extra", _EXTRA + part) for part in ("pod-name", "pod-uid"))
        is_ours = status.get("authenticated") and names.AUDIENCE in status.get("audiences", [])
        if not (is_ours and account[:2] == ["system", "serviceaccount"] and name and uid):
            raise UnknownCallerError(f"the token is not one that is bound to a pod, for the audience {names.AUDIENCE}")
        pod = self._kube.get("pods", account[2], name[0])
        if pod is None or pod["metadata"]["uid"] != uid[0]:
            raise UnknownCallerError("the token's pod is gone")
        return AuthenticatedPod(pods.subject(pod), pods.caller(pod), pods.annotations(pod).get(names.CACHE, ""))
