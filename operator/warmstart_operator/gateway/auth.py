"""Authenticates agents. A pod's identity comes from its token, never from the request's body."""

import base64
import hashlib
from dataclasses import dataclass

import msgspec
from cachetools import TTLCache

from warmstart.errors import WarmstartError
from warmstart.model.messages import Caller
from warmstart.reasons import Reason
from warmstart_operator.api import names
from warmstart_operator.gateway.connections import ConnectedPods
from warmstart_operator.gateway.lanes import Lanes
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Kube, dig
from warmstart_operator.kube.events import EventTarget

_REMEMBERED_SECONDS = 120
_MOST_REMEMBERED = 20_000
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
    """Turns a service account token into its pod. Use it from the event loop only."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._lanes = Lanes(6)
        self._connected = ConnectedPods(kube)
        self._known: TTLCache[bytes, AuthenticatedPod] = TTLCache(_MOST_REMEMBERED, _REMEMBERED_SECONDS)

    async def pod_of(self, token: str) -> AuthenticatedPod:
        digest = hashlib.sha256(token.encode(errors="replace")).digest()
        try:
            return self._known[digest]
        except KeyError:
            found = await self._lanes.run(_claimed_namespace(token), lambda: self._review(token))
        self._known[digest] = found
        return found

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
            raise UnknownCallerError(f"the token must be bound to a pod, and have the audience {names.AUDIENCE}")
        pod = self._kube.get("pods", account[2], name[0])
        if pod is None or pod["metadata"]["uid"] != uid[0]:
            raise UnknownCallerError("the token's pod has been deleted")
        self._connected.add(pod)
        return AuthenticatedPod(pods.subject(pod), pods.caller(pod), pods.annotations(pod).get(names.CACHE, ""))


def _claimed_namespace(token: str) -> str:
    """What an unverified token says of itself. It only decides in which queue the token waits for its review."""
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError, RecursionError):
        return ""
    return str(dig(claims, "kubernetes.io", "namespace"))
