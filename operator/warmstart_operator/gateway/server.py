"""The gateway's process."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import msgspec
from aiohttp import web

from warmstart.errors import WarmstartError
from warmstart_operator.gateway import admission
from warmstart_operator.gateway.api import Api, error_response
from warmstart_operator.gateway.auth import Authenticator
from warmstart_operator.gateway.configuration import Configuration
from warmstart_operator.gateway.namespace_limits import LimitsReader
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.metrics import endpoint
from warmstart_operator.metrics.collectors import GatewayMetrics
from warmstart_operator.settings import Settings

_MAX_REQUEST_BYTES = 8 << 20
# Every pod of a fleet connects, and by default each connection would be kept for an hour.
_IDLE_SECONDS = 45
# An engine waits for these operations, so they never queue behind reports and uploads.
_URGENT = ("inputs", "acquire", "borrow", "link")
_THREADS = 16


class Gateway:
    """Serves the webhook and the agents' API."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._settings = settings
        self._metrics = GatewayMetrics()
        self._configuration = Configuration(kube, settings)
        self._authenticator = Authenticator(kube)
        self._limits = LimitsReader(kube)
        self._api = Api(kube, self._configuration.caches, self._metrics)
        # By CompileCache and urgency, so that a stalled bucket holds up only its own pods.
        self._pools: dict[tuple[str, bool], ThreadPoolExecutor] = {}

    async def serve(self) -> None:
        stop, settings, configuration = asyncio.Event(), self._settings, self._configuration
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        application = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        application.add_routes([web.post("/mutate", self._mutate), web.post("/v1/{operation}", self._operate)])
        runner = web.AppRunner(
            application,
            access_log=None,
            shutdown_timeout=10,
            keepalive_timeout=_IDLE_SECONDS,
            handler_cancellation=True,  # A request that is still queued when its agent gives up is dropped.
        )
        with closing(configuration.watch()), closing(self._limits.watch()):
            await runner.setup()
            context = configuration.tls.context
            await web.TCPSite(runner, settings.address, settings.https_port, ssl_context=context, backlog=1024).start()
            monitor = await endpoint.serve(settings, configuration.problems, self._metrics.render)
            await stop.wait()
            await runner.cleanup()
            await monitor.cleanup()

    async def _mutate(self, request: web.Request) -> web.Response:
        began, configuration = time.perf_counter(), self._configuration
        try:
            review = msgspec.json.decode(await request.read(), type=Json)
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview") from None
        limits = None
        if (name := admission.cache_named(review)) is not None:
            reading = self._limits.read(str(review["request"].get("namespace")), review["request"]["object"])
            limits, _ = await asyncio.gather(reading, configuration.look_for(name))
        caches, wiring = configuration.caches, configuration.tls.wiring
        answer, result = admission.admit(review, caches, wiring, configuration.pauses, limits)
        self._metrics.admission(time.perf_counter() - began, result)
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    async def _operate(self, request: web.Request) -> web.Response:
        operation, body = request.match_info["operation"], await request.read()
        try:
            who = await self._authenticator.pod_of(request.headers.get("Authorization", "").removeprefix("Bearer "))
            pool = self._pool(who.cache, operation in _URGENT)
            handle = partial(self._api.handle, operation, who, body)
            status, answer = 200, await asyncio.get_running_loop().run_in_executor(pool, handle)
        except WarmstartError as error:
            status, answer = error_response(error)
        return web.Response(status=status, body=answer, content_type="application/json")

    def _pool(self, cache: str, urgent: bool) -> ThreadPoolExecutor:
        """Names of no CompileCache share the pools of "". A pool that is dropped ends its threads once they idle."""
        caches = self._configuration.caches
        key = (cache if cache in caches else "", urgent)
        if key not in self._pools:
            self._pools = {each: pool for each, pool in self._pools.items() if each[0] in caches or not each[0]}
            self._pools[key] = ThreadPoolExecutor(_THREADS)
        return self._pools[key]
