"""Runs blocking work on threads, so that no namespace's requests queue behind another's."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
# How many namespaces can have all their threads at once.
_FULL_LANES = 8


class Lanes:
    """Gives each namespace `width` threads, and a queue of its own. Use it from the event loop only."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._threads = ThreadPoolExecutor(width * _FULL_LANES)
        self._turns = WeakValueDictionary[str, asyncio.Semaphore]()

    async def run(self, namespace: str, work: Callable[[], T]) -> T:
        """If the caller is cancelled while it waits for its turn, the work is dropped."""
        turns = self._turns.setdefault(namespace, asyncio.Semaphore(self._width))
        await turns.acquire()
        running = asyncio.get_running_loop().run_in_executor(self._threads, work)

        def finish(done: asyncio.Future[T]) -> None:
            turns.release()
            done.exception()  # Its caller may be gone.

        running.add_done_callback(finish)
        return await asyncio.shield(running)
