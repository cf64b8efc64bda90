"""Runs in vLLM's API server. It tells the agent that a probe will come, and later sends that probe."""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from warmstart_hook.check import gate
from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.engines.vllm.dialect import VllmDialect
from warmstart_hook.patching import patches

_IDLE_ROUTES = r"/(sleep|pause|collective_rpc|abort_requests|unload_lora_adapter|re(set|lease)_\w+|\w*weight\w*)$"


def on_serve_command(root: str, arguments: Any, *_: Any, **__: Any) -> None:
    """Ignores wrappers such as KServe's, which check their arguments here too but then run a server of their own."""
    caller = sys._getframe(2).f_globals
    serves = str(caller.get("__package__")).partition(".")[0] == "vllm" or patch_points.SERVE_HTTP in caller
    is_headless = getattr(arguments, "headless", False) or getattr(arguments, "api_server_count", None) == 0
    if serves and not is_headless and not getattr(arguments, "grpc", False):
        _announce(root, patch_points.SERVE_COMMAND)


def on_server_setup(root: str, *_: Any, **__: Any) -> None:
    _announce(root, patch_points.SERVER_SETUP)


def wrap_serve_http(root: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Makes the server run the probe first. Its port is bound by now, but refuses connections until then."""

    def probe(app: Any) -> Any:
        parallel = getattr(getattr(getattr(app, "state", None), "vllm_config", None), "parallel_config", None)
        return gate.probe(root, app, functools.partial(VllmDialect, parallel), _IDLE_ROUTES)

    @functools.wraps(original)
    async def serve_http(app: Any, *arguments: Any, **options: Any) -> Any:
        await probe(app)
        return await original(app, *arguments, **options)

    @functools.wraps(original)
    def serve_http_blocking(app: Any, *arguments: Any, **options: Any) -> Any:
        with ThreadPoolExecutor(1) as thread:  # A plain function cannot await, so the probe gets a loop of its own.
            thread.submit(asyncio.run, probe(app)).result()
        return original(app, *arguments, **options)

    return serve_http if inspect.iscoroutinefunction(inspect.unwrap(original)) else serve_http_blocking


def _announce(root: str, point: str) -> None:
    """Tells the agent that a probe will come.

    The Rust frontend is no Python process, so no probe comes from it. None is `auto`, before vLLM has chosen.
    """
    uses_rust = getattr(sys.modules.get("vllm.envs"), "VLLM_USE_RUST_FRONTEND", False)
    if not uses_rust and (uses_rust is not None or point == patch_points.SERVER_SETUP):
        patches.announce_server(root, point)
