"""Runs a reconciler for each object that changed, with retries and back-off for each object.

kopf's own retries and timers keep their state in annotations and finalizers, which warmstart must not write.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from warmstart.errors import WarmstartError

log = logging.getLogger("warmstart")
K = TypeVar("K", bound=Hashable)
_LONGEST_BACKOFF_SECONDS = 60


def backoff(failures: int) -> float:
    """How long to wait after that many failures in a row."""
    return min(2.0 ** min(failures - 1, 10), _LONGEST_BACKOFF_SECONDS)


class WorkQueue(Generic[K]):
    """Calls `reconcile(key)`, never twice at once for one key. It returns the seconds until its next run, or None.

    Use it from the event loop only. A reconciler that raises is retried, and delays no other key.
    """

    def __init__(
        self,
        what: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        *,
        workers: int = 4,
        stuck_seconds: float = 600,
    ) -> None:
        self._what = what
        self._reconcile = reconcile
        self._workers = asyncio.Semaphore(workers)
        self._stuck_seconds = stuck_seconds
        self._timers: dict[K, tuple[float, asyncio.Handle]] = {}
        self._tasks: dict[K, asyncio.Task[None]] = {}
        self._running_since: dict[K, float] = {}
        self._changed_meanwhile: set[K] = set()
        self._failures: dict[K, int] = {}
        self._closed = False

    def add(self, key: K, after: float = 0.0) -> None:
        """Queues the key. Of several calls the earliest time wins, so a short delay merges a burst into one run."""
        due, timer = time.monotonic() + after, self._timers.get(key)
        if self._closed or (timer and timer[0] <= due):
            return
        if timer:
            timer[1].cancel()
        self._timers[key] = due, asyncio.get_running_loop().call_later(after, self._start, key)

    def stuck(self) -> list[str]:
        """Describes each run that has taken too long, for the liveness probe."""
        began = time.monotonic() - self._stuck_seconds
        late = [key for key, since in self._running_since.items() if since < began]
        return [f"stuck for over {self._stuck_seconds:g} s trying to {self._what} {key}" for key in late]

    def close(self) -> None:
        self._closed = True
        for _, timer in self._timers.values():
            timer.cancel()
        for task in self._tasks.values():
            task.cancel()

    def _start(self, key: K) -> None:
        del self._timers[key]
        if key in self._tasks:
            self._changed_meanwhile.add(key)
        else:
            self._tasks[key] = asyncio.create_task(self._run(key))

    async def _run(self, key: K) -> None:
        async with self._workers:
            self._changed_meanwhile.discard(key)
            self._running_since[key] = time.monotonic()
            try:
                after = await self._reconcile(key)
                self._failures.pop(key, None)
            except Exception as error:
                self._failures[key] = self._failures.get(key, 0) + 1
                after, is_bug = backoff(self._failures[key]), not isinstance(error, WarmstartError)
                log.warning("could not %s %s, retrying in %g s: %s", self._what, key, after, error, exc_info=is_bug)
            finally:
                del self._running_since[key], self._tasks[key]
        if key in self._changed_meanwhile:
            self.add(key)
        elif after is not None:
            self.add(key, after)
