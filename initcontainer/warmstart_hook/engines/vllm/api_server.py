"""Runs in vLLM's API server. It tells the agent that a probe will come, and later sends that probe."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import Callable
from typing import Any

from warmstart_hook import layout, messages, redaction, start
from warmstart_hook.engines import openai_probe
from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.messages import ProbeResult
from warmstart_hook.shared_dir import SharedDir
from warmstart_hook.start import warn_on_error


def on_serve_command(root: str, arguments: Any, *_: Any, **__: Any) -> None:
    """Ignores wrappers such as KServe's, which check their arguments here too but then run a server of their own."""
    caller = sys._getframe(2).f_globals
    serves = str(caller.get("__package__")).partition(".")[0] == "vllm" or patch_points.SERVE_HTTP in caller
    if serves and not getattr(arguments, "headless", False) and not getattr(arguments, "grpc", False):
        _announce(root, patch_points.SERVE_COMMAND)


def on_server_setup(root: str, *_: Any, **__: Any) -> None:
    _announce(root, patch_points.SERVER_SETUP)


def on_serve_http(root: str, app: Any, *_: Any, **__: Any) -> None:
    folder = start.current(SharedDir(root))
    if folder is None or not messages.APPLIED.is_in(folder) or messages.DECISION.receive(folder)["skip"]:
        return
    keys = getattr(getattr(app.state, "args", None), "api_key", None) or []
    redaction.remember([keys] if isinstance(keys, str) else keys)
    judged = threading.Event()
    run = _prepare(folder, app)
    threading.Thread(target=_probe, args=(root, folder, run, judged), name="warmstart", daemon=True).start()
    if messages.APPLIED.receive(folder)["restored"]:
        app.middleware_stack = openai_probe.hold_requests(app.middleware_stack or app.build_middleware_stack(), judged)


def routes(parallel: Any, ranks: list[int]) -> dict[int, int | None]:
    """Maps each of the pod's data-parallel ranks that this server reaches to its X-data-parallel-rank header."""
    if parallel is None or parallel.data_parallel_size == 1:
        return dict.fromkeys(ranks)
    first = parallel.data_parallel_rank
    if parallel.data_parallel_external_lb:
        return {first: None}
    if parallel.data_parallel_hybrid_lb:
        return {rank: rank - first for rank in ranks}
    return {rank: rank for rank in ranks}


def _announce(root: str, point: str) -> None:
    # The Rust frontend is no Python process, so no probe will come from it.
    if not getattr(sys.modules.get("vllm.envs"), "VLLM_USE_RUST_FRONTEND", False):
        start.announce_frontend(root)
        SharedDir(root).write(layout.REACHED + point, b"")


def _prepare(folder: SharedDir, app: Any) -> Callable[[], ProbeResult]:
    """Must run on the server's event loop. The function that it returns probes the engine from another thread."""
    engine = messages.START_REQUEST.receive(folder)["engine"]
    options = engine["probe"]
    if options is None:
        return lambda: messages.unanswered("unsupported", engine["why_no_probe"])
    if not hasattr(app, "build_middleware_stack"):
        return lambda: messages.unanswered("unsupported", "its server is not a FastAPI application")
    client = openai_probe.Client(app, asyncio.get_running_loop())
    ranks = sorted({joined["data_parallel_rank"] for joined in messages.JOINED.receive_all(folder)})
    headers = routes(getattr(getattr(app.state, "vllm_config", None), "parallel_config", None), ranks)
    return lambda: {**openai_probe.probe(client, list(headers.values()), options), "ranks": list(headers)}


def _probe(root: str, folder: SharedDir, run: Callable[[], ProbeResult], judged: threading.Event) -> None:
    with warn_on_error("probe the engine"):
        start.send_probe(root, folder, run())
        start.await_verdict(folder)
    judged.set()
