"""Runs in vLLM's API server. It tells the agent that a probe will come, and later sends that probe."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from warmstart_hook import layout, messages, redaction, start
from warmstart_hook.engines import openai_probe
from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.hang_watch import HangWatch
from warmstart_hook.messages import ProbeResult
from warmstart_hook.shared_dir import SharedDir
from warmstart_hook.start import warn_on_error

# How long a cold leader listens for the registry's reply to its report.
_PEERS_SECONDS = 120


def on_serve_command(root: str, arguments: Any, *_: Any, **__: Any) -> None:
    """Ignores wrappers such as KServe's, which check their arguments here too but then run a server of their own."""
    caller = sys._getframe(2).f_globals
    serves = str(caller.get("__package__")).partition(".")[0] == "vllm" or patch_points.SERVE_HTTP in caller
    if serves and not getattr(arguments, "headless", False) and not getattr(arguments, "grpc", False):
        _announce(root, patch_points.SERVE_COMMAND)


def on_server_setup(root: str, *_: Any, **__: Any) -> None:
    _announce(root, patch_points.SERVER_SETUP)


def on_serve_http(root: str, app: Any, *_: Any, **__: Any) -> None:
    shared = SharedDir(root)
    folder = None if start.is_second_server(shared) else start.current(shared)
    if folder is None or not messages.APPLIED.is_in(folder) or messages.DECISION.receive(folder)["skip"]:
        return
    keys = getattr(getattr(app.state, "args", None), "api_key", None) or []
    redaction.remember([keys] if isinstance(keys, str) else keys)
    judged = threading.Event()
    watch = HangWatch(folder) if messages.APPLIED.receive(folder)["restored"] else None
    run = _prepare(folder, app, is_warm=watch is not None)
    threading.Thread(target=_probe, args=(root, folder, run, judged, watch), name="warmstart", daemon=True).start()
    if watch:
        stack = app.middleware_stack or app.build_middleware_stack()
        app.middleware_stack = openai_probe.hold_requests(stack, judged, watch.progress)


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
        start.announce_server(root)
        SharedDir(root).write(layout.REACHED + point, b"")


def _prepare(folder: SharedDir, app: Any, *, is_warm: bool) -> Callable[[], ProbeResult]:
    """Must run on the server's event loop. The function that it returns probes the engine from another thread."""
    engine = messages.START_REQUEST.receive(folder)["engine"]
    options = engine["probe"]
    if options is None:
        return lambda: messages.unanswered("unsupported", engine["why_no_probe"])
    # The probe can compile a kernel, which vLLM would write beside the user's graph, in a folder that may be read-only.
    if messages.loaded_own_graphs(messages.APPLIED.receive(folder), messages.WARMED_UP.receive_all(folder)):
        return lambda: messages.unanswered("unsupported", "it runs on its own cache, which is not ours to prove")
    if not hasattr(app, "build_middleware_stack"):
        return lambda: messages.unanswered("unsupported", "its server is not a FastAPI application")
    # On a restored cache the agent decides when a request has hung.
    client = openai_probe.Client(app, asyncio.get_running_loop(), is_patient=is_warm)
    ranks = sorted({joined["data_parallel_rank"] for joined in messages.JOINED.receive_all(folder)})
    headers = routes(getattr(getattr(app.state, "vllm_config", None), "parallel_config", None), ranks)
    return lambda: {**openai_probe.probe_twice(client, list(headers.values()), options), "ranks": list(headers)}


def _probe(
    root: str, folder: SharedDir, run: Callable[[], ProbeResult], judged: threading.Event, watch: HangWatch | None
) -> None:
    with warn_on_error("probe the engine"), ExitStack() as asking:
        if watch:
            asking.callback(watch.end)
            with warn_on_error("watch the probe"):
                watch.begin()
        result = run()
        asking.close()
        start.send_probe(root, folder, result)
        start.await_verdict(folder)
    judged.set()
    deadline = time.monotonic() + _PEERS_SECONDS
    while not watch and time.monotonic() < deadline:
        if folder.has(layout.END_FOR_PEERS):
            start.end_engine("its answer is invalid, and another pod of this server has a restored cache")
        time.sleep(0.25)
