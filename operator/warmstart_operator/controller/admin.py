"""Carries out an administrator's commands in the controller, which has the bucket's credentials.

They arrive through a socket in its container. Whoever may exec there could read the signing key anyway, so Kubernetes
RBAC decides who may run them.
"""

import asyncio
import logging
import os
import socketserver
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import msgspec

from warmstart.admin import actions, exports, frames, imports, retention
from warmstart.admin.actions import Finding
from warmstart.admin.gc_plan import Removal
from warmstart.admin.imports import Imported
from warmstart.errors import WarmstartError
from warmstart.policy import Mode
from warmstart.registry.paths import Scope, with_builds
from warmstart_operator import signing_keys
from warmstart_operator.api.admin_messages import (
    AdminReply,
    AdminRequest,
    Collect,
    Doctor,
    Export,
    Import,
    Keys,
    Resume,
    Trusted,
    Verify,
)
from warmstart_operator.caches import Cache, Caches
from warmstart_operator.controller import doctor
from warmstart_operator.injection import pauses
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings
from warmstart_operator.signing_keys import SigningKeys

Result = Finding | Removal | Imported | str


log = logging.getLogger("warmstart")


class Listener(socketserver.ThreadingUnixStreamServer):
    """Answers one request for each connection. `changed` gets the name of each CompileCache that was acted on.

    Each side sends frames: the request, any data and an empty one; then any data, an empty one and the reply.
    """

    daemon_threads = True

    def __init__(
        self, kube: Kube, settings: Settings, opened: Callable[[], Mapping[str, Cache]], changed: Callable[[str], None]
    ) -> None:
        loop = asyncio.get_running_loop()

        async def new_admin() -> Admin:
            return Admin(kube, settings, opened())

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                admin = asyncio.run_coroutine_threadsafe(new_admin(), loop).result()
                with suppress(ConnectionError, WarmstartError):  # The command was interrupted.
                    admin.answer(frames.decode(self.rfile.read), lambda frame: self.wfile.write(frames.encode(frame)))
                for name in admin.changed:
                    loop.call_soon_threadsafe(changed, name)

        Path(settings.admin_socket).unlink(missing_ok=True)
        super().__init__(settings.admin_socket, Handler)
        os.chmod(settings.admin_socket, 0o600)
        threading.Thread(target=self.serve_forever, args=(60,), name="commands", daemon=True).start()


class Admin:
    """Carries out one request. `opened` are the controller's CompileCaches, which have read their entries already."""

    def __init__(self, kube: Kube, settings: Settings, opened: Mapping[str, Cache] | None = None) -> None:
        self._kube = kube
        self._settings = settings
        self._caches = Caches(kube, settings, opened)
        self.changed: set[str] = set()

    def answer(self, received: Iterator[bytes], send: Callable[[bytes], object]) -> None:
        data = takewhile(bool, received)
        reply = self.perform(next(data, b""), data, send)
        for _ in data:  # The command reads nothing until it has sent all.
            pass
        send(b"")
        send(msgspec.json.encode(reply))

    def perform(
        self, text: bytes, data: Iterator[bytes] | None = None, send: Callable[[bytes], object] = len
    ) -> AdminReply[Result]:
        try:
            request: AdminRequest = msgspec.json.decode(text, type=AdminRequest)
        except ValueError as error:
            return AdminReply(error=f"the operator cannot read this request ({error}); use a CLI of the same release")
        try:
            return AdminReply(self._results(request, data or iter(()), send))
        except WarmstartError as error:
            return AdminReply(error=str(error))
        except ConnectionError:
            raise
        except Exception:
            log.exception("a command failed")
            return AdminReply(error="the command failed with an internal error; the controller's log has it")

    def _results(self, request: AdminRequest, data: Iterator[bytes], send: Callable[[bytes], object]) -> list[Result]:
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
        if isinstance(request, Export):
            return self._export(request, send)
        if isinstance(request, Trusted | Import):
            if len(chosen) > 1 and "default" not in caches.by_name:
                raise WarmstartError("there are several CompileCaches; name one with --cache")
            cache = chosen[0] if len(chosen) == 1 else caches.by_name["default"]
            return (
                [*cache.registry.keyring.trusted]
                if isinstance(request, Trusted)
                else self._import(cache, request, data)
            )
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

    def _act(self, cache: Cache, request: Verify | Collect) -> list[Result]:
        registry = cache.registry
        scopes = [scope for scope in cache.scopes(self._caches.specs()) if request.scope in ("", scope.name)]
        if isinstance(request, Verify):
            entries = registry.catalog.entries(with_builds(scopes))
            return [*actions.verify(registry, [entry for entry in entries if request.key in ("", entry.key)])]
        if not (registry.writes or request.dry_run):
            return []
        self.changed.add(cache.name)
        return [*retention.collect(registry, scopes, dry_run=request.dry_run, untrusted=request.untrusted)]

    def _export(self, request: Export, send: Callable[[bytes], object]) -> list[Result]:
        entries = []
        for name, scope, key, of_builds in request.entries:
            registry = self._caches.by_name[name].registry if name in self._caches.by_name else None
            if not registry or not (entry := registry.entry(Scope(scope, of_builds), key)).record.evidence:
                raise WarmstartError(f"the entry {scope}/{key} is gone or untrusted; run the command again")
            entries.append((registry, entry))
        for frame in exports.write(entries):
            send(frame)
        return []

    def _import(self, cache: Cache, request: Import, data: Iterator[bytes]) -> list[Result]:
        def place(namespace: str) -> Scope:
            if not cache.writes_to(scope := cache.scope(request.scope or namespace)):
                raise WarmstartError(
                    f"the CompileCache {cache.name} does not write to {scope.name}; give -n or --cache"
                )
            return scope

        self.changed.add(cache.name)
        own = set(cache.registry.keyring.trusted) - cache.foreign_keys
        return [*imports.restore(cache.registry, data, own, place)]
