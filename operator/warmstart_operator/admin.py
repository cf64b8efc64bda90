"""What `kubectl warmstart` has done inside the controller's pod, so that people need no bucket credentials.

Whoever may exec there could read the signing key anyway, so Kubernetes' own RBAC decides who may do this.
"""

import base64
import http.client
import ssl
import time
from datetime import UTC, datetime
from typing import Any, Literal

from cryptography import x509
from msgspec import Struct
from msgspec.structs import replace

from warmstart.admin import actions, retention
from warmstart.admin.actions import Finding, attempt
from warmstart.errors import WarmstartError
from warmstart.policy import Mode
from warmstart.registry.paths import SHARED_SCOPE, Scope
from warmstart_operator import signing_keys
from warmstart_operator.caches import Cache, Caches
from warmstart_operator.controller.mirror import mirror
from warmstart_operator.injection import pauses
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings
from warmstart_operator.signing_keys import SigningKeys


class AdminRequest(Struct, frozen=True):
    """A command for the controller's pod to carry out."""

    action: Literal["quarantine", "release", "verify", "gc", "doctor", "keys"]
    # Empty for all.
    cache: str = ""
    scope: str = ""
    key: str = ""
    by: str = ""
    why: str = ""
    # --discard, --dry-run or --rotate.
    flag: bool = False
    # The authorities that the webhook's configuration trusts, in base64.
    ca_bundle: str = ""


class AdminReply(Struct, frozen=True):
    """That command's results, or its error."""

    results: list[Any] = []
    error: str = ""


def perform(kube: Kube, settings: Settings, request: AdminRequest) -> AdminReply:
    try:
        if request.action == "keys":
            return AdminReply((_rotate if request.flag else signing_keys.load)(kube, settings).public)
        caches = Caches(kube, settings)
        caches.refresh()
        chosen = [cache for name, cache in caches.by_name.items() if request.cache in ("", name)]
        if not chosen:
            raise WarmstartError(f"there is no CompileCache {request.cache}; `kubectl get compilecaches` lists them")
        if request.action == "doctor":
            return AdminReply(
                [*_own_checks(kube, settings, request), *(each for c in chosen for each in _store_checks(c))]
            )
        return AdminReply([each for cache in chosen for each in _act(kube, settings, cache, request)])
    except WarmstartError as error:
        return AdminReply(error=str(error))


def _rotate(kube: Kube, settings: Settings) -> SigningKeys:
    """Also signs every entry anew, so that the old key can then be distrusted at no cost."""
    keys, caches = signing_keys.rotate(kube, settings), Caches(kube, settings)
    caches.refresh()
    faults = []
    for cache in caches.by_name.values():
        try:
            if cache.spec.mode is Mode.READ_WRITE:
                actions.resign(cache.registry, cache.registry.catalog.entries(cache.scopes()))
        except WarmstartError as error:
            faults.append(f"{cache.name}: {error}")
    if faults:
        raise WarmstartError(f"the key was rotated, but some entries keep the old signature ({'; '.join(faults)})")
    return keys


def _act(kube: Kube, settings: Settings, cache: Cache, request: AdminRequest) -> list[Any]:
    registry, results = cache.registry, list[Any]()
    scopes = [scope for scope in cache.scopes() if request.scope in ("", scope.name)]
    if request.action == "verify":
        return actions.verify(registry, [e for e in registry.catalog.entries(scopes) if request.key in ("", e.key)])
    if request.action == "gc":
        results = retention.collect(registry, scopes, dry_run=request.flag) if registry.writes or request.flag else []
    elif request.action == "quarantine":
        actions.quarantine(registry, Scope(request.scope), request.key, request.by, request.why)
    else:
        actions.release(registry, Scope(request.scope), request.key, request.by, discard=request.flag)
    views = [entry.view(time.time()) for entry in registry.catalog.entries(cache.scopes()) if entry.is_listed]
    mirror(kube, settings, cache, views)
    return results


def _own_checks(kube: Kube, settings: Settings, request: AdminRequest) -> list[Finding]:
    def certificate() -> str:
        try:
            context = ssl.create_default_context(cadata=base64.b64decode(request.ca_bundle).decode())
            connection = http.client.HTTPSConnection(settings.host, timeout=5, context=context)
            connection.connect()
            leaf = x509.load_der_x509_certificate(connection.sock.getpeercert(True) or b"")
            connection.close()
        except (OSError, ValueError) as error:
            raise WarmstartError(f"{settings.host}, checked with the webhook's caBundle: {error}") from error
        return f"the gateway's is trusted, and valid for {(leaf.not_valid_after_utc - datetime.now(UTC)).days} days"

    def injection() -> str:
        if paused := pauses.load(kube, settings).active(settings.agent_image, time.time()):
            raise WarmstartError(f"pods in {', '.join(sorted(paused))} cannot pull {settings.agent_image}")
        return "no pod is known to fail at pulling it"

    return [
        attempt(
            "certificate",
            f"Read the gateway's log. Deleting the Secret {settings.name}-tls issues new ones.",
            certificate,
        ),
        attempt(
            "signing key",
            f"Restore the Secret {settings.name}-signing, or delete it for a new key and cold starts.",
            lambda: signing_keys.load(kube, settings).public[0],
        ),
        attempt("agent image", "Make the image pullable from those namespaces, then delete the stuck pods.", injection),
    ]


def _store_checks(cache: Cache) -> list[Finding]:
    if cache.spec.mode is Mode.OFF:
        return []
    if cache.opened is None:
        found = [
            Finding("bucket access", False, cache.problem, "Put that right; the operator reads it again by itself.")
        ]
    else:
        found = actions.examine(cache.registry, Scope(SHARED_SCOPE), links=True)
    return [replace(finding, check=f"{finding.check} ({cache.name})") for finding in found]
