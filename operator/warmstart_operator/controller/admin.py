"""Carries out `kubectl warmstart` commands in the controller, so that users need no bucket credentials.

They arrive through a socket in its container. Whoever may exec there could read the signing key anyway, so Kubernetes
RBAC decides who may run them.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Mapping

import msgspec

from warmstart.admin import actions, retention
from warmstart.admin.actions import Finding
from warmstart.admin.gc_plan import Removal
from warmstart.errors import WarmstartError
from warmstart.policy import Mode
from warmstart.registry.paths import Scope, with_builds
from warmstart_operator import signing_keys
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
from warmstart_operator.controller import doctor
from warmstart_operator.controller.mirror import Mirror
from warmstart_operator.injection import pauses
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings
from warmstart_operator.signing_keys import SigningKeys

Result = Finding | Removal | str


log = logging.getLogger("warmstart")


async def listen(
    kube: Kube, settings: Settings, opened: Callable[[], Mapping[str, Cache]], changed: Callable[[str], None]
) -> asyncio.Server:
    """Answers one request for each connection. `changed` gets the name of each CompileCache that was acted on."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        admin = Admin(kube, settings, opened())
        try:
            reply = await asyncio.to_thread(admin.perform, await reader.read())
        except Exception:
            log.exception("a command failed")
            reply = AdminReply(error="the command failed with an internal error; the controller's log has it")
        for name in admin.changed:
            changed(name)
        writer.write(msgspec.json.encode(reply))
        writer.close()

    server = await asyncio.start_unix_server(answer, settings.admin_socket)
    os.chmod(settings.admin_socket, 0o600)
    return server


class Admin:
    """Carries out one request. `opened` are the controller's CompileCaches, which have read their entries already."""

    def __init__(self, kube: Kube, settings: Settings, opened: Mapping[str, Cache] | None = None) -> None:
        self._kube = kube
        self._settings = settings
        self._caches = Caches(kube, settings, opened)
        self.changed: set[str] = set()

    def perform(self, text: bytes) -> AdminReply[Result]:
        try:
            request: AdminRequest = msgspec.json.decode(text, type=AdminRequest)
        except ValueError as error:
            return AdminReply(error=f"the operator cannot read this request ({error}); use a CLI of the same release")
        try:
            return AdminReply(self._results(request))
        except WarmstartError as error:
            return AdminReply(error=str(error))

    def _results(self, request: AdminRequest) -> list[Result]:
        kube, settings, caches = self._kube, self._settings, self._caches
        if isinstance(request, Keys):
            return [*(self._rotate() if request.rotate else signing_keys.load(kube, settings)).public]
        if isinstance(request, Resume):
            paused = pauses.load(kube, settings).active(settings.agent_source, time.time())
            pauses.save(kube, settings, pauses.Pauses(settings.agent_source, {}, time.time()))
            return [*sorted(paused)]
        caches.refresh()
        chosen = [cache for name, cache in caches.by_name.items() if request.cache in ("", name)]
        unreadable = {name: problem for name, problem in caches.unreadable.items() if request.cache in ("", name)}
        if not chosen and not unreadable:
            raise WarmstartError(f"there is no CompileCache {request.cache}; `kubectl get compilecaches` lists them")
        if isinstance(request, Doctor):
            return [
                *doctor.installation_checks(kube, settings, request.ca_bundle),
                *(Finding(f"spec ({name})", False, problem, doctor.FIX_IT) for name, problem in unreadable.items()),
                *(finding for cache in chosen for finding in doctor.store_checks(cache, caches.specs())),
            ]
        if unreadable:
            raise WarmstartError("; ".join(unreadable.values()))
        return [result for cache in chosen for result in self._act(cache, request)]

    def _rotate(self) -> SigningKeys:
        """Switches to the next key and signs every document with it, so that the old one can be distrusted."""
        keys, caches = signing_keys.rotate(self._kube, self._settings), self._caches
        caches.refresh()
        faults = list(caches.unreadable.values())
        for cache in caches.by_name.values():
            try:
                if cache.spec.mode is Mode.READ_WRITE:
                    actions.resign(cache.registry, cache.scopes(caches.specs()))
            except WarmstartError as error:
                faults.append(f"{cache.name}: {error}")
        if faults:
            raise WarmstartError(f"the key was rotated, but some entries keep the old signature ({'; '.join(faults)})")
        return keys

    def _act(self, cache: Cache, request: Quarantine | Release | Pin | Delete | Verify | Collect) -> list[Result]:
        registry = cache.registry
        if not isinstance(request, Verify | Collect):
            self._change(cache, Scope(request.scope, request.of_builds), request)
            return []
        scopes = [scope for scope in cache.scopes(self._caches.specs()) if request.scope in ("", scope.name)]
        if isinstance(request, Verify):
            entries = registry.catalog.entries(with_builds(scopes))
            return [*actions.verify(registry, [entry for entry in entries if request.key in ("", entry.key)])]
        if not (registry.writes or request.dry_run):
            return []
        self.changed.add(cache.name)
        return [*retention.collect(registry, scopes, dry_run=request.dry_run, untrusted=request.untrusted)]

    def _change(self, cache: Cache, scope: Scope, request: Quarantine | Release | Pin | Delete) -> None:
        """Changes one entry, and mirrors it at once. Its borrowers follow with the controller's next listing."""
        registry, key = cache.registry, request.key
        self.changed.add(cache.name)
        match request:
            case Quarantine():
                actions.quarantine(registry, scope, key, request.by, request.why)
            case Release():
                actions.release(registry, scope, key, request.by, discard=request.discard)
            case Pin():
                actions.pin(registry, scope, key, pinned=request.pinned)
            case Delete():
                actions.delete(registry, scope, key, force=request.force)
        entry, mirror = registry.entry(scope, key), Mirror(self._kube, self._settings, cache.name, cache.uid)
        (mirror.put if entry.is_listed else mirror.remove)(entry.view(time.time()))
