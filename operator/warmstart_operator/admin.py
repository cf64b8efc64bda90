"""Carries out `kubectl warmstart` commands inside the controller's pod, so that users need no bucket credentials.

Whoever may exec in that pod could read the signing key anyway, so Kubernetes RBAC decides who may run them.
"""

import base64
import http.client
import ssl
import time
from datetime import UTC, datetime

import msgspec
from cryptography import x509
from msgspec.structs import replace

from warmstart.admin import actions, retention
from warmstart.admin.actions import Finding, attempt
from warmstart.admin.retention import Removal
from warmstart.errors import WarmstartError
from warmstart.policy import Mode
from warmstart.registry.paths import SHARED_SCOPE, Scope
from warmstart_operator import signing_keys
from warmstart_operator.api.admin_messages import (
    AdminReply,
    AdminRequest,
    Collect,
    Doctor,
    Keys,
    Quarantine,
    Release,
    Verify,
)
from warmstart_operator.caches import Cache, Caches
from warmstart_operator.controller.mirror import Mirror
from warmstart_operator.injection import pauses
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings
from warmstart_operator.signing_keys import SigningKeys

Result = Finding | Removal | str
_FIX_IT = "Correct that. The operator picks up the change by itself."


def perform(kube: Kube, settings: Settings, text: str) -> AdminReply[Result]:
    try:
        request: AdminRequest = msgspec.json.decode(text, type=AdminRequest)
    except ValueError as error:
        return AdminReply(error=f"the operator cannot read this request ({error}); use a CLI of the same release")
    try:
        return AdminReply(_results(kube, settings, request))
    except WarmstartError as error:
        return AdminReply(error=str(error))


def _results(kube: Kube, settings: Settings, request: AdminRequest) -> list[Result]:
    if isinstance(request, Keys):
        return [*(_rotate if request.rotate else signing_keys.load)(kube, settings).public]
    caches = Caches(kube, settings)
    caches.refresh()
    chosen = [cache for name, cache in caches.by_name.items() if request.cache in ("", name)]
    unreadable = {name: problem for name, problem in caches.unreadable.items() if request.cache in ("", name)}
    if not chosen and not unreadable:
        raise WarmstartError(f"there is no CompileCache {request.cache}; `kubectl get compilecaches` lists them")
    if isinstance(request, Doctor):
        return [
            *_installation_checks(kube, settings, request.ca_bundle),
            *(Finding(f"spec ({name})", False, problem, _FIX_IT) for name, problem in unreadable.items()),
            *(finding for cache in chosen for finding in _store_checks(cache)),
        ]
    if unreadable:
        raise WarmstartError("; ".join(unreadable.values()))
    return [result for cache in chosen for result in _act(kube, settings, cache, request)]


def _rotate(kube: Kube, settings: Settings) -> SigningKeys:
    """Also signs every entry with the new key, so that the old one can be distrusted without losing entries."""
    keys, caches = signing_keys.rotate(kube, settings), Caches(kube, settings)
    caches.refresh()
    faults = list(caches.unreadable.values())
    for cache in caches.by_name.values():
        try:
            if cache.spec.mode is Mode.READ_WRITE:
                actions.resign(cache.registry, cache.registry.catalog.entries(cache.scopes()))
        except WarmstartError as error:
            faults.append(f"{cache.name}: {error}")
    if faults:
        raise WarmstartError(f"the key was rotated, but some entries keep the old signature ({'; '.join(faults)})")
    return keys


def _act(
    kube: Kube, settings: Settings, cache: Cache, request: Quarantine | Release | Verify | Collect
) -> list[Result]:
    registry, results = cache.registry, list[Result]()
    scopes = [scope for scope in cache.scopes() if request.scope in ("", scope.name)]
    match request:
        case Verify():
            entries = [entry for entry in registry.catalog.entries(scopes) if request.key in ("", entry.key)]
            return [*actions.verify(registry, entries)]
        case Collect() if registry.writes or request.dry_run:
            results += retention.collect(registry, scopes, dry_run=request.dry_run)
        case Quarantine():
            actions.quarantine(registry, Scope(request.scope), request.key, request.by, request.why)
        case Release():
            actions.release(registry, Scope(request.scope), request.key, request.by, discard=request.discard)
    views = [entry.view(time.time()) for entry in registry.catalog.entries(cache.scopes()) if entry.is_listed]
    Mirror(kube, settings, cache.name, cache.uid).replace_all(views)
    return results


def _installation_checks(kube: Kube, settings: Settings, ca_bundle: str) -> list[Finding]:
    def certificate() -> str:
        try:
            context = ssl.create_default_context(cadata=base64.b64decode(ca_bundle).decode())
            connection = http.client.HTTPSConnection(settings.host + settings.port_suffix, timeout=5, context=context)
            connection.connect()
            leaf = x509.load_der_x509_certificate(connection.sock.getpeercert(True) or b"")
            connection.close()
        except (OSError, ValueError) as error:
            raise WarmstartError(
                f"could not connect to {settings.host} with the webhook's caBundle: {error}"
            ) from error
        days = (leaf.not_valid_after_utc - datetime.now(UTC)).days
        return f"the gateway's certificate is trusted, and valid for {days} days"

    def injection() -> str:
        if paused := pauses.load(kube, settings).active(settings.agent_image, time.time()):
            raise WarmstartError(f"pods in {', '.join(sorted(paused))} cannot pull {settings.agent_image}")
        return "no pod has failed to pull it"

    return [
        attempt(
            "certificate",
            f"Read the gateway's log. To have new certificates issued, delete the Secret {settings.tls_secret}.",
            certificate,
        ),
        attempt(
            "signing key",
            f"Restore the Secret {settings.signing_secret}. Or delete it to get a new key, and all caches are rebuilt.",
            lambda: signing_keys.load(kube, settings).public[0],
        ),
        attempt("agent image", "Make the image pullable from those namespaces, then delete the stuck pods.", injection),
    ]


def _store_checks(cache: Cache) -> list[Finding]:
    if cache.spec.mode is Mode.OFF:
        return []
    if cache.opened is None:
        found = [Finding("bucket access", False, cache.problem, _FIX_IT)]
    else:
        found = actions.examine(cache.registry, Scope(SHARED_SCOPE), links=True)
    return [replace(finding, check=f"{finding.check} ({cache.name})") for finding in found]
