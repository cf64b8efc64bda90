"""Finds an engine that makes no progress on a restored cache. The hook's `hang_watch` is the other side."""

import os
import time
from contextlib import suppress
from pathlib import Path

from warmstart_agent.pod import hook_messages
from warmstart_hook import layout, messages
from warmstart_hook.cache import families, trees
from warmstart_hook.identify.flattening import matcher
from warmstart_hook.shared_dir import SharedDir

_NS = 10**9
_LOCKS_AND_LOGS = matcher(families.PRIVATE_NAMES)
# How long a process that has shown its stack gets to say that it had only been stopped, or to end by itself.
_GRACE_SECONDS = 1.5


class HangClock:
    """Times one start. A process that is stopped cannot show its stack, and so is never taken for hung."""

    def __init__(self, folder: SharedDir, limit_seconds: float) -> None:
        self._folder = folder
        self._limit_ns = int(limit_seconds * _NS)
        self._written_ns = 0
        # The size of each process's stack file when it was asked for a stack.
        self._asked: dict[str, int] = {}
        self._answered_at = 0.0
        self._hung_at = 0.0

    def step(self, tree: Path) -> None:
        """Writes the HANG file once the start has hung, and then ends the processes that do not end by themselves."""
        folder, now = self._folder, time.monotonic()
        watched = [name.removeprefix(layout.WATCHED) for name in folder.names(layout.WATCHED) if folder.is_held(name)]
        if watched and folder.has(layout.HANG):
            self._hung_at = self._hung_at or now
            for tag in watched if now > self._hung_at + _GRACE_SECONDS else ():
                folder.wake(layout.END + tag)
        elif not watched or not self._is_overdue(tree):
            self._asked, self._answered_at = {}, 0.0
        elif self._all_have_shown_stacks(watched):
            self._answered_at = self._answered_at or now
            if now > self._answered_at + _GRACE_SECONDS:
                folder.write(layout.HANG, b"No progress:\n" + self._stack(watched[0])[self._asked[watched[0]] :])

    def _is_overdue(self, tree: Path) -> bool:
        """Progress is a step of the warm-up, a reply to a client, a new file in the cache, or the end of a pause."""
        folder, due = self._folder, time.time_ns() - self._limit_ns
        progress = folder.stat(layout.PROGRESS)
        if progress is None or max(progress.st_mtime_ns, self._written_ns) > due:
            return False
        is_loading = len(folder.names(layout.WARMING)) < len(folder.names(messages.JOINED.name))
        if is_loading and not folder.names(messages.WORKER_ERROR.name):
            return False  # The others wait for a worker that still loads its weights.
        if not self._asked or self._answered_at:
            self._written_ns = _last_written_ns(tree)
        return self._written_ns <= due

    def _all_have_shown_stacks(self, watched: list[str]) -> bool:
        for tag in set(watched) - self._asked.keys():
            self._asked[tag] = len(self._stack(tag))
            self._folder.wake(layout.ASK_FOR_STACK + tag)
        return all(len(self._stack(tag)) > self._asked[tag] for tag in watched)

    def _stack(self, tag: str) -> bytes:
        return hook_messages.content(self._folder, layout.STACK + tag)


def _last_written_ns(tree: Path) -> int:
    """When a file of the cache last changed. Locks and logs do not count, since a process that waits may touch them."""
    latest = 0
    for path in trees.paths(str(tree)):
        with suppress(OSError):
            if "/" in path and not path.endswith("/") and not _LOCKS_AND_LOGS.match(os.path.basename(path)):
                latest = max(latest, (tree / path).stat().st_ctime_ns)
    return latest
