"""The hook's part in vLLM's API server: it tells the agent that a probe will come, and then makes it."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from warmstart_hook import layout, redaction, start
from warmstart_hook.engines import probe
from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.shared_dir import SharedDir, new_id
from warmstart_hook.start import harmless


def on_serve_command(root: str, arguments: Any, *_: Any, **__: Any) -> None:
    """Wrappers such as KServe's check their arguments here too, and then serve in their own way."""
    caller = sys._getframe(2).f_globals
    serves = str(caller.get("__package__")).partition(".")[0] == "vllm" or patch_points.SERVE_HTTP in caller
    if serves and not getattr(arguments, "headless", False) and not getattr(arguments, "grpc", False):
        _announce(root, patch_points.SERVE_COMMAND)


def on_server_setup(root: str, *_: Any, **__: Any) -> None:
    _announce(root, patch_points.SERVER_SETUP)


def on_serve_http(root: str, app: Any, *_: Any, **__: Any) -> None:
    folder = start.current(SharedDir(root))
    if folder is None or not folder.has(layout.APPLIED) or folder.receive(layout.DECISION).get("stand_aside"):
        return
    keys = getattr(getattr(app.state, "args", None), "api_key", None) or []
    redaction.remember([keys] if isinstance(keys, str) else keys)
    judged = threading.Event()
    ask = _prepare(folder, app)
    threading.Thread(target=_probe, args=(root, folder, ask, judged), name="warmstart", daemon=True).start()
    if folder.receive(layout.APPLIED)["restored"]:
        app.middleware_stack = probe.gate(app.middleware_stack or app.build_middleware_stack(), judged)


def routes(parallel: Any, ranks: list[int]) -> dict[int, int | None]:
    """Those of the pod's data-parallel ranks that this server reaches, each with the number that it knows it by."""
    if parallel is None or parallel.data_parallel_size == 1:
        return dict.fromkeys(ranks)
    first = parallel.data_parallel_rank
    if parallel.data_parallel_external_lb:
        return {first: None}
    if parallel.data_parallel_hybrid_lb:
        return {rank: rank - first for rank in ranks}
    return {rank: rank for rank in ranks}


def _announce(root: str, point: str) -> None:
    # Rust's frontend is another program, which the hook cannot enter.
    if not getattr(sys.modules.get("vllm.envs"), "VLLM_USE_RUST_FRONTEND", False):
        start.announce_frontend(root)
        SharedDir(root).write(layout.REACHED + point, b"")


def _prepare(folder: SharedDir, app: Any) -> Callable[[], dict[str, Any]]:
    """Runs on the server's event loop. What it returns makes the probe's message, on another thread."""
    identity = folder.receive(layout.IDENTITY)
    question = identity.get("question")
    if not question:
        return lambda: probe.unasked(identity.get("unasked", ""))
    if not hasattr(app, "build_middleware_stack"):
        return lambda: probe.unasked("its server is no FastAPI application")
    client = probe.Client(app, asyncio.get_running_loop())
    ranks = sorted({folder.receive(name)["rank"] for name in folder.names(layout.JOINED)})
    reached = routes(getattr(getattr(app.state, "vllm_config", None), "parallel_config", None), ranks)
    return lambda: {**probe.probe(client, list(reached.values()), **question), "ranks": list(reached)}


def _probe(root: str, folder: SharedDir, ask: Callable[[], dict[str, Any]], judged: threading.Event) -> None:
    with harmless("probe the engine"):
        folder.send(layout.PROBE + new_id(), {**ask(), "at": time.time()})
        SharedDir(root).wake(layout.WAKE_PIPE)
        while not start.obey_verdict(folder):
            time.sleep(0.02)
    judged.set()
