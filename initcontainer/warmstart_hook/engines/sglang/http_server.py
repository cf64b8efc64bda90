"""Runs in SGLang's HTTP server. It tells the agent that a probe will come, and later sends that probe."""

from __future__ import annotations

import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from warmstart_hook import launching
from warmstart_hook.check import gate
from warmstart_hook.engines.sglang import patch_points
from warmstart_hook.engines.sglang.dialect import SglangDialect
from warmstart_hook.patching import patches

_IDLE_ROUTES = (
    r"/(flush_cache|release_memory_occupation|pause_generation|abort_request|pd_role_switch|unload_lora_adapter"
    r"|\w*update\w*|checkpoint/prepare|hicache/storage-backend.*)$"
)


def on_launch(root: str, server_args: Any, *_: Any, **__: Any) -> None:
    """Only the first node has an HTTP server, and the Rust one cannot be probed."""
    if not server_args.node_rank and not sys.modules["sglang.srt.environ"].envs.SGLANG_RUST_SERVER.get():
        patches.announce_server(root, patch_points.LAUNCH)


def hold_port(root: str, module: Any) -> None:
    """Makes the probe the last step of the application's start-up, after which its port opens."""
    router, may_open = module.app.router, threading.Event()
    original, warm_up = router.lifespan_context, getattr(module, patch_points.SERVER_WARM_UP)

    def speak() -> SglangDialect:
        parallel = module.get_parallel()
        ranks = getattr(parallel, "num_dp_ranks", None) or parallel.dp_size
        state = module._global_state
        settings = state.tokenizer_manager.server_args.resolved_dict()
        return SglangDialect(settings, ranks, module.FAKE_BOOTSTRAP_HOST, state.scheduler_info["max_total_num_tokens"])

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[Any]:
        async with original(app) as state:
            try:
                if launching.server():
                    await gate.probe(root, module.app, speak, _IDLE_ROUTES)
            finally:
                may_open.set()
            yield state

    def warm_up_once_open(*arguments: Any, **options: Any) -> None:
        """SGLang's own warm-up calls the port from a thread, and ends the server if that stays shut for two minutes."""
        may_open.wait()
        warm_up(*arguments, **options)

    def begin_warm_up(*arguments: Any, **options: Any) -> None:
        """A server that is stopped during the probe waits for this call, while its port is shut."""
        if launching.server():
            threading.Thread(target=warm_up_once_open, args=arguments, kwargs=options, daemon=True).start()
        else:
            warm_up(*arguments, **options)

    router.lifespan_context = lifespan
    setattr(module, patch_points.SERVER_WARM_UP, begin_warm_up)
