"""Probes a server before its port opens, so that no client races the probe or gets a bad cache's answer."""

from __future__ import annotations

import asyncio
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from warmstart_hook import launching, layout, messages
from warmstart_hook.check import exits, verdicts
from warmstart_hook.check.asgi_client import Client
from warmstart_hook.check.dialect import Dialect
from warmstart_hook.check.hang_watch import HangWatch
from warmstart_hook.check.probe import Probe
from warmstart_hook.identify import machine
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import ProbeResult
from warmstart_hook.shared_dir import SharedDir

# A cold start has no cache to distrust, so after this long its port opens and the probe goes on beside its clients.
_COLD_SECONDS = 30
# The peers of a cold leader may have caches, so its port stays shut for up to this long. It also listens this long for
# the registry's reply to its report.
_PEERS_SECONDS = 180

_running: set[asyncio.Future[None]] = set()


async def probe(root: str, app: Any, speak: Callable[[], Dialect], idle_routes: str) -> None:
    """Await it on the server's event loop. It returns once the port may open, or ends the process.

    `idle_routes` is a regular expression for the paths that expect no request to be running, or would change an answer.
    """
    with warn_on_error("probe the engine"):
        shared = SharedDir(root)
        folder = None if launching.is_second_server(shared) else launching.current(shared)
        if folder is None or not messages.APPLIED.is_in(folder) or messages.DECISION.receive(folder)["skip"]:
            return
        exits.report_stops(folder, asyncio.get_running_loop())
        is_warm = messages.APPLIED.receive(folder)["restored"] and not folder.read(layout.WEIGHTS_CHECKED)
        task = asyncio.ensure_future(_probe(root, folder, app, speak, is_warm=is_warm))
        _running.add(task)  # The loop itself keeps no task alive.
        cold_seconds = _PEERS_SECONDS if _has_peers(folder) else _COLD_SECONDS
        await asyncio.wait([task], timeout=None if is_warm else cold_seconds)
        if not task.done():
            hold_back(app.router, idle_routes, task)


def hold_back(router: Any, paths: str, probing: asyncio.Future[None]) -> None:
    """Makes a client's request to one of those paths wait for the probe, which that client does not know of."""
    routes = router.middleware_stack

    async def route(scope: dict[str, Any], *channels: Any) -> None:
        if not probing.done() and re.search(paths, scope.get("path", "")):
            await asyncio.wait([probing])
        await routes(scope, *channels)

    router.middleware_stack = route


async def _probe(root: str, folder: SharedDir, app: Any, speak: Callable[[], Dialect], *, is_warm: bool) -> None:
    watch = HangWatch(folder)
    result = messages.unanswered("inconclusive", "the hook had an error, which the engine's log shows")
    if is_warm:
        with warn_on_error("watch the probe"):
            watch.begin()
    with warn_on_error("probe the engine"):
        result = await _ask(folder, app, speak, watch.progress, is_warm=is_warm)
    watch.end()
    with warn_on_error("report the probe"):
        verdicts.send_probe(root, folder, result)
        # Only the registry has a reference for a server that has no cache of its own key.
        awaits_registry = _has_peers(folder) and (not is_warm or messages.DECISION.receive(folder)["is_borrowed"])
        if is_warm or awaits_registry or folder.has(layout.PROBING_WIDELY):
            await asyncio.to_thread(verdicts.await_leave_to_serve, folder)
        if awaits_registry:
            listener = threading.Thread(target=_listen_for_peers, args=(folder,), name="warmstart", daemon=True)
            listener.start()
            await asyncio.to_thread(listener.join, machine.wait_seconds())


async def _ask(
    folder: SharedDir, app: Any, speak: Callable[[], Dialect], on_progress: Callable[[], None], *, is_warm: bool
) -> ProbeResult:
    engine = messages.START_REQUEST.receive(folder)["engine"]
    if engine["probe"] is None:
        return messages.unanswered("unsupported", engine["why_no_probe"])
    if not hasattr(app, "build_middleware_stack"):
        return messages.unanswered("unsupported", "its server is not a FastAPI application")
    dialect = speak()
    ranks = dialect.ranks(sorted({joined["data_parallel_rank"] for joined in messages.JOINED.receive_all(folder)}))
    asking = Probe(Client(app), dialect, ranks, engine["probe"], on_progress)
    result = await asking.ask_one_question()
    has_tokens = any(reply["steps"] for wave in result["waves"] for reply in wave["replies"])
    decision = messages.DECISION.receive(folder)
    if has_tokens and decision["ask_widely"]:
        folder.write(layout.PROBING_WIDELY, b"")
        result = await asking.ask_widely(twice=not is_warm)
        if result["result"] != "failed":
            folder.remove(layout.PROBING_WIDELY)
    elif has_tokens and is_warm and not decision["is_borrowed"]:
        result = await asking.load_usual_kernels()
    return {**result, "ranks": ranks}


def _has_peers(folder: SharedDir) -> bool:
    return messages.START_REQUEST.receive(folder)["factors"].get(layout.SPANS_PODS_FACTOR) == "true"


def _listen_for_peers(folder: SharedDir) -> None:
    deadline = time.monotonic() + _PEERS_SECONDS
    while time.monotonic() < deadline and not folder.has(layout.PEERS_CLEARED):
        if folder.has(layout.END_FOR_PEERS):
            verdicts.end_engine("another pod of this server has a restored cache, and its answers do not prove that")
        time.sleep(0.02)
