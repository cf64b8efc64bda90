"""Runs blocking work on threads, so that no namespace's requests queue behind another's."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
# How many namespaces can have all their threads at once.
_FULL_LANES = 8
# A sleep that takes much longer than it should shows that the threads are waiting for Python's lock.
_SLEEP_SECONDS = 0.001
_LATE_SECONDS = 0.002
# The longest that a namespace with a backlog has no thread at all, while the event loop catches up.
_PAUSE_SECONDS = 0.03


@dataclass
class _Lane:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    running: set[asyncio.Future[Any]] = field(default_factory=set)


class Lanes:
    """Gives each namespace a queue of its own, and up to `width` threads. Use it from the event loop only.

    More threads hide a store's latency, but once the CPU is the limit they only slow everyone's down. So a namespace
    gets a further thread only while the event loop is on time.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._threads = ThreadPoolExecutor(width * _FULL_LANES)
        self._lanes = WeakValueDictionary[str, _Lane]()

    async def run(self, namespace: str, work: Callable[[], T]) -> T:
        """Runs the work in the lane's turn.

        If the caller is cancelled while it waits for its turn, the work is dropped.
        """
        lane = self._lanes.setdefault(namespace, _Lane())
        has_backlog = lane.turn.locked() or bool(lane.running)
        async with lane.turn:
            if len(lane.running) >= self._width:
                await asyncio.wait(lane.running, return_when=asyncio.FIRST_COMPLETED)
            patience = time.monotonic() + _PAUSE_SECONDS * has_backlog
            while (lane.running or time.monotonic() < patience) and await _is_late():
                pass
            running = asyncio.get_running_loop().run_in_executor(self._threads, work)

            def finish(done: asyncio.Future[T]) -> None:
                lane.running.remove(done)
                done.exception()  # Its caller may be gone.

            lane.running.add(running)
            running.add_done_callback(finish)
        return await asyncio.shield(running)


async def _is_late() -> bool:
    began = time.monotonic()
    await asyncio.sleep(_SLEEP_SECONDS)
    return time.monotonic() > began + _LATE_SECONDS
