"""Carries out `kubectl warmstart` commands inside the controller's pod, so that users need no bucket credentials.

Whoever may exec in that pod could read the signing key anyway, so Kubernetes RBAC decides who may run them.
"""

import time

import msgspec

from warmstart.admin import actions, retention
from warmstart.admin.actions import Finding
from warmstart.admin.gc_plan import Removal
from warmstart.errors import WarmstartError
from warmstart.policy import Mode
from warmstart.registry.paths import Scope, with_builds
from warmstart_operator import doctor, signing_keys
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
from warmstart_operator.caches import Cache, Caches
from warmstart_operator.controller.mirror import Mirror
from warmstart_operator.injection import pauses
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings
from warmstart_operator.signing_keys import SigningKeys

Result = Finding | Removal | str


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
    if isinstance(request, Resume):
        paused = pauses.load(kube, settings).active(settings.agent_source, time.time())
        pauses.save(kube, settings, pauses.Pauses(settings.agent_source, {}, time.time()))
        return [*sorted(paused)]
    caches = Caches(kube, settings)
    caches.refresh()
    chosen = [cache for name, cache in caches.by_name.items() if request.cache in ("", name)]
    unreadable = {name: problem for name, problem in caches.unreadable.items() if request.cache in ("", name)}
    if not chosen and not unreadable:
        raise WarmstartError(f"there is no CompileCache {request.cache}; `kubectl get compilecaches` lists them")
    if isinstance(request, Doctor):
        return [
            *doctor.installation_checks(kube, settings, request.ca_bundle),
            *(Finding(f"spec ({name})", False, problem, doctor.FIX_IT) for name, problem in unreadable.items()),
            *(finding for cache in chosen for finding in doctor.store_checks(cache)),
        ]
    if unreadable:
        raise WarmstartError("; ".join(unreadable.values()))
    return [result for cache in chosen for result in _act(kube, settings, cache, request)]


def _rotate(kube: Kube, settings: Settings) -> SigningKeys:
    """Also signs every document with the new key, so that the old one can be distrusted without losing entries."""
    keys, caches = signing_keys.rotate(kube, settings), Caches(kube, settings)
    caches.refresh()
    faults = list(caches.unreadable.values())
    for cache in caches.by_name.values():
        try:
            if cache.spec.mode is Mode.READ_WRITE:
                actions.resign(cache.registry, cache.scopes())
        except WarmstartError as error:
            faults.append(f"{cache.name}: {error}")
    if faults:
        raise WarmstartError(f"the key was rotated, but some entries keep the old signature ({'; '.join(faults)})")
    return keys


def _act(
    kube: Kube, settings: Settings, cache: Cache, request: Quarantine | Release | Pin | Delete | Verify | Collect
) -> list[Result]:
    registry, results = cache.registry, list[Result]()
    scopes = [scope for scope in cache.scopes() if request.scope in ("", scope.name)]
    match request:
        case Verify():
            entries = [
                entry for entry in registry.catalog.entries(with_builds(scopes)) if request.key in ("", entry.key)
            ]
            return [*actions.verify(registry, entries)]
        case Collect() if registry.writes or request.dry_run:
            results += retention.collect(registry, scopes, dry_run=request.dry_run, untrusted=request.untrusted)
        case Quarantine():
            actions.quarantine(registry, Scope(request.scope, request.of_builds), request.key, request.by, request.why)
        case Release():
            actions.release(
                registry, Scope(request.scope, request.of_builds), request.key, request.by, discard=request.discard
            )
        case Pin():
            actions.pin(registry, Scope(request.scope, request.of_builds), request.key, pinned=request.pinned)
        case Delete():
            actions.delete(registry, Scope(request.scope, request.of_builds), request.key, force=request.force)
    entries = registry.catalog.entries(with_builds(cache.scopes()))
    views = [entry.view(time.time()) for entry in entries if entry.is_listed]
    Mirror(kube, settings, cache.name, cache.uid).replace_all(views)
    return results
