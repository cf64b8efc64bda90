"""The gateway's process."""

import asyncio
import gc
import signal
import sys
import time
from contextlib import closing
from functools import partial

import msgspec
from aiohttp import web

from warmstart.errors import GatewayError, WarmstartError
from warmstart_operator.gateway import admission
from warmstart_operator.gateway.api import Api, error_response
from warmstart_operator.gateway.auth import Authenticator
from warmstart_operator.gateway.configuration import Configuration
from warmstart_operator.gateway.lanes import Lanes
from warmstart_operator.gateway.namespace_limits import LimitsReader
from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.metrics import endpoint
from warmstart_operator.metrics.collectors import GatewayMetrics
from warmstart_operator.settings import Settings

_MAX_REQUEST_BYTES = 8 << 20
# Every pod of a fleet connects, and by default each connection would be kept for an hour.
_IDLE_SECONDS = 45
# An engine waits for the first two kinds of operation, so they never queue behind reports and uploads.
_KINDS = dict.fromkeys(("inputs", "acquire", "link"), "urgent") | {"borrow": "borrow"}
# The threads that one namespace has for each kind.
_WIDTHS = {"urgent": 16, "borrow": 4, "other": 8}
# An agent waits no longer for a loan.
_LOAN_SECONDS = 3
# The event loop answers the webhook, and waits this long for each thread that is busy.
_SWITCH_SECONDS = 0.001


class Gateway:
    """Serves the webhook and the agents' API."""

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._settings = settings
        self._metrics = GatewayMetrics()
        self._configuration = Configuration(kube, settings)
        self._authenticator = Authenticator(kube)
        self._limits = LimitsReader(kube)
        self._api = Api(kube, self._configuration.caches, self._metrics)
        # By CompileCache and kind of operation, so that a stalled bucket holds up only its own pods.
        self._lanes: dict[tuple[str, str], Lanes] = {}

    async def serve(self) -> None:
        stop, settings, configuration = asyncio.Event(), self._settings, self._configuration
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A collection would stop every thread while it walks the modules.
        application = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        application.add_routes([web.post("/mutate", self._mutate), web.post("/v1/{operation}", self._operate)])
        runner = web.AppRunner(
            application,
            access_log=None,
            shutdown_timeout=10,
            keepalive_timeout=_IDLE_SECONDS,
            handler_cancellation=True,  # A request that is still queued when its agent gives up is dropped.
        )
        self._limits.watch()
        with closing(configuration.watch()):
            await runner.setup()
            context = configuration.tls.context
            await web.TCPSite(runner, settings.address, settings.https_port, ssl_context=context, backlog=1024).start()
            monitor = await endpoint.serve(
                settings, lambda: [*configuration.problems(), *self._limits.problems()], self._metrics.render
            )
            await stop.wait()
            await runner.cleanup()
            await monitor.cleanup()

    async def _mutate(self, request: web.Request) -> web.Response:
        began, configuration = time.perf_counter(), self._configuration
        try:
            review = msgspec.json.decode(await request.read(), type=Json)
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview") from None
        limits = NamespaceLimits()
        if (name := admission.cache_named(review)) is not None:
            reading = self._limits.read(str(review["request"].get("namespace")), review["request"]["object"])
            limits, _ = await asyncio.gather(reading, configuration.look_for(name))
        caches, gateway = configuration.caches, configuration.tls.gateway
        answer, result = admission.admit(review, caches, gateway, configuration.pauses, limits)
        self._metrics.admission(time.perf_counter() - began, result)
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    async def _operate(self, request: web.Request) -> web.Response:
        operation, body = request.match_info["operation"], await request.read()
        try:
            who = await self._authenticator.pod_of(request.headers.get("Authorization", "").removeprefix("Bearer "))
            kind, handle = _KINDS.get(operation, "other"), partial(self._api.handle, operation, who, body)
            async with asyncio.timeout(_LOAN_SECONDS if kind == "borrow" else None):
                status, answer = 200, await self._lanes_of(who.cache, kind).run(who.caller.namespace, handle)
        except TimeoutError:
            status, answer = error_response(GatewayError("the gateway is too busy to look for a lender"))
        except WarmstartError as error:
            status, answer = error_response(error)
        return web.Response(status=status, body=answer, content_type="application/json")

    def _lanes_of(self, cache: str, kind: str) -> Lanes:
        """Names of no CompileCache share the lanes of "". Lanes that are dropped end their threads once they idle."""
        caches = self._configuration.caches
        key = (cache if cache in caches else "", kind)
        if key not in self._lanes:
            self._lanes = {each: lanes for each, lanes in self._lanes.items() if each[0] in caches or not each[0]}
            self._lanes[key] = Lanes(_WIDTHS[kind])
        return self._lanes[key]
