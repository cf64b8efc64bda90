"""What the gateway reads from the cluster, kept up to date by watches. It is kept while the API server is down."""

import asyncio
import time
from contextlib import suppress
from enum import StrEnum
from typing import Self

from warmstart.errors import WarmstartError
from warmstart_operator.api.crds import CACHES
from warmstart_operator.caches import Caches
from warmstart_operator.gateway import store_credentials
from warmstart_operator.gateway.tls import WEBHOOKS, Tls
from warmstart_operator.injection import pauses
from warmstart_operator.kube import watch
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings
from warmstart_operator.workqueue import WorkQueue, backoff

_RENEWAL_CHECK_SECONDS = 3600
_WEBHOOK_GRACE_SECONDS = 20
_LOOKUP_SECONDS = 2


class _Part(StrEnum):
    CACHES = "the CompileCaches"
    PAUSES = "the injection pauses"
    TLS = "the certificates"


class Configuration:
    """The CompileCaches, the injection pauses and the certificates."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self.caches = Caches(kube, settings, makes_keys=True)
        self.pauses = pauses.Pauses()
        self.tls = Tls(kube, settings)
        self._kube = kube
        self._settings = settings
        self._queue = WorkQueue("load", self._load)
        self._loaded: set[_Part] = set()
        self._webhook_awaited_until = time.monotonic() + _WEBHOOK_GRACE_SECONDS
        self._unresolved = 0
        self._lookup: asyncio.Future[None] | None = None

    def watch(self) -> Self:
        kube, settings, add = self._kube, self._settings, self._queue.add
        watch.names(kube, CACHES, None, lambda _: add(_Part.CACHES))
        watch.names(kube, "secrets", settings.namespace, self._secret_changed)
        watch.names(kube, "configmaps", settings.namespace, lambda _: add(_Part.PAUSES), settings.state_config_map)
        watch.names(kube, WEBHOOKS, None, lambda _: add(_Part.TLS), settings.name)
        return self

    def close(self) -> None:
        self._queue.close()

    def problems(self) -> list[str]:
        waiting = [f"{part} are not loaded yet" for part in _Part if part not in self._loaded]
        # Helm creates the webhook last, and `helm --wait` should wait for it. Without it, agents are still served.
        if time.monotonic() < self._webhook_awaited_until:
            waiting.append("the webhook is not registered yet")
        return [*waiting, *self._queue.stuck()]

    async def look_for(self, cache: str) -> None:
        """Reads the CompileCaches now if this one is unknown: it may have been applied together with its workload."""
        # A lookup that is under way may have begun too early, so a second one follows it.
        with suppress(TimeoutError, WarmstartError):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                for _ in range(2 if self._lookup and not self._lookup.done() else 1):
                    if cache in self.caches:
                        return
                    if self._lookup is None or self._lookup.done():
                        self._lookup = asyncio.get_running_loop().run_in_executor(None, self.caches.refresh)
                    await asyncio.shield(self._lookup)

    def _secret_changed(self, name: str | None) -> None:
        if name in (None, self._settings.tls_secret):
            self._queue.add(_Part.TLS)
        # Also for a Secret that no CompileCache names yet, since one may be being opened right now.
        if name != self._settings.tls_secret:
            self._queue.add(_Part.CACHES)

    async def _load(self, part: _Part) -> float | None:
        again = None
        if part is _Part.CACHES:
            await asyncio.to_thread(store_credentials.ensure, self._kube, self._settings)
            await asyncio.to_thread(self.caches.refresh)
        elif part is _Part.PAUSES:
            self.pauses = await asyncio.to_thread(pauses.load, self._kube, self._settings)
        else:
            if await asyncio.to_thread(self.tls.refresh):
                self._webhook_awaited_until = 0
            self._unresolved = 0 if self.tls.gateway.address else self._unresolved + 1
            again = backoff(self._unresolved) if self._unresolved else _RENEWAL_CHECK_SECONDS
        self._loaded.add(part)
        return again
