"""The plain HTTP port of both processes: health and metrics."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from warmstart_operator.settings import Settings


async def serve(settings: Settings, problems: Callable[[], list[str]], render: Callable[[], bytes]) -> web.AppRunner:
    """Serves the metrics, and a `/healthz` that fails while there are problems."""

    async def health(_: web.Request) -> web.Response:
        found = problems()
        return web.Response(status=503, text="\n".join(found)) if found else web.Response(text="ok")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await asyncio.to_thread(render), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, settings.address, settings.metrics_port).start()
    return runner
