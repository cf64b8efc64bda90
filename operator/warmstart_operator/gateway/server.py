"""The gateway's process."""

import asyncio
import signal
import time
from asyncio import sslproto
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
from aiohttp import web

from warmstart.errors import WarmstartError
from warmstart.model.compatibility import CAPABILITIES_HEADER
from warmstart_operator.caches import Caches
from warmstart_operator.gateway import admission
from warmstart_operator.gateway.api import Api
from warmstart_operator.gateway.tls import Tls
from warmstart_operator.injection import pauses
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.loops import repeat
from warmstart_operator.metrics import endpoint
from warmstart_operator.metrics.collectors import GatewayMetrics
from warmstart_operator.settings import Settings

_REFRESH_SECONDS = 3
_WEBHOOK_GRACE_SECONDS = 20
_MAX_REQUEST_BYTES = 8 << 20
# Every pod of a fleet connects. By default each would keep its connection for an hour, with a buffer of 256 KiB.
_IDLE_SECONDS = 45
_TLS_BUFFER_BYTES = 32 << 10


class Gateway:
    """Serves the webhook and the agents' API."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._settings = settings
        self._metrics = GatewayMetrics()
        self._caches = Caches(kube, settings, makes_keys=True)
        self._tls = Tls(kube, settings)
        self._pauses = pauses.Pauses()
        self._api = Api(kube, self._caches, self._metrics)
        # An engine waits for these, so they never queue behind reports and uploads.
        self._urgent = ThreadPoolExecutor(16)
        self._patient = ThreadPoolExecutor(16)
        self._began = time.monotonic()
        self._ready = False
        self._lookup: asyncio.Future[None] | None = None

    async def serve(self) -> None:
        sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        repeat("read the cluster's settings", _REFRESH_SECONDS, self._refresh)
        application = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        application.add_routes([web.post("/mutate", self._mutate), web.post("/v1/{operation}", self._operate)])
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=10, keepalive_timeout=_IDLE_SECONDS)
        await runner.setup()
        await web.TCPSite(
            runner, self._settings.address, self._settings.https_port, ssl_context=self._tls.context, backlog=1024
        ).start()
        monitor = await endpoint.serve(self._settings, lambda: self._ready, self._metrics.render)
        await stop.wait()
        await runner.cleanup()
        await monitor.cleanup()

    def _refresh(self) -> None:
        self._caches.refresh()
        self._pauses = pauses.load(self._kube, self._settings)
        # Helm makes the webhook last, and should wait for it. Agents are served even if it never comes.
        self._ready |= self._tls.refresh() or time.monotonic() > self._began + _WEBHOOK_GRACE_SECONDS

    async def _mutate(self, request: web.Request) -> web.Response:
        began = time.perf_counter()
        try:
            review = msgspec.json.decode(await request.read(), type=Json)
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview") from None
        if (name := admission.cache_named(review)) is not None and name not in self._caches.by_name:
            await self._look_again()
        answer, result = admission.admit(review, self._caches, self._tls.wiring, self._pauses)
        self._metrics.admission(time.perf_counter() - began, result)
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    async def _look_again(self) -> None:
        """A CompileCache may have been applied together with the workload that names it."""
        if self._lookup is None or self._lookup.done():
            self._lookup = asyncio.get_running_loop().run_in_executor(None, self._caches.refresh)
        with suppress(TimeoutError, WarmstartError):
            await asyncio.wait_for(asyncio.shield(self._lookup), 2)

    async def _operate(self, request: web.Request) -> web.Response:
        operation = request.match_info["operation"]
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        pool = self._urgent if operation in ("acquire", "link") else self._patient
        body = await request.read()
        status, answer = await asyncio.get_running_loop().run_in_executor(
            pool, self._api.handle, operation, token, body, request.headers.get(CAPABILITIES_HEADER, "").split()
        )
        return web.Response(status=status, body=answer, content_type="application/json")
