"""A cold start's clients, while its probe goes on beside them."""

import asyncio
from types import SimpleNamespace

import pytest

from warmstart_hook.check import gate
from warmstart_hook.engines.sglang import http_server
from warmstart_hook.engines.vllm import api_server


@pytest.mark.parametrize(
    ("paths", "held"),
    [
        (api_server._IDLE_ROUTES, ["/sleep", "/root/reset_prefix_cache", "/update_weights"]),
        (http_server._IDLE_ROUTES, ["/flush_cache", "/release_memory_occupation", "/update_weights_from_disk"]),
    ],
)
def test_only_a_request_that_expects_an_idle_engine_waits_for_the_probe(paths, held):
    served, passing = [], ["/health", "/v1/completions", "/generate", "/metrics"]

    async def routes(scope, receive, send):
        served.append(scope["path"])

    async def run():
        router, probing = SimpleNamespace(middleware_stack=routes), asyncio.get_running_loop().create_future()
        gate.hold_back(router, paths, probing)
        requests = asyncio.gather(*(router.middleware_stack({"path": each}, None, None) for each in held + passing))
        await asyncio.sleep(0.01)
        assert served == passing
        probing.set_result(None)
        await requests

    asyncio.run(run())
    assert served == passing + held
