"""Tells the registry what a slow start is doing, so that people can see it. Nothing depends on that."""

import time

from warmstart.model.client import RegistryClient
from warmstart.model.messages import Activity, Doing, Stage
from warmstart_agent.background import in_background
from warmstart_agent.check import marks
from warmstart_agent.pod.hook_messages import Observed

# Each costs a write to the API server, so a phase that is over sooner is left out.
_LEAST_SECONDS = 5.0


class ActivityReporter:
    """Reports each phase once."""

    def __init__(self, registry: RegistryClient) -> None:
        self._registry = registry
        self._current: tuple[str, Doing] | None = None
        self._since = 0.0
        self._is_reported = False

    def note(self, start: str, seen: Observed) -> None:
        doing, now = _doing(seen), time.monotonic()
        if (start, doing) != self._current:
            self._current, self._since, self._is_reported = (start, doing), now, False
        elif not self._is_reported and now > self._since + _LEAST_SECONDS:
            self._is_reported = True
            activity = Activity(start, doing, now - self._since)
            in_background(lambda: self._registry.activity(activity))


def _doing(seen: Observed) -> Doing:
    if seen.all_warm:
        return Doing.PROBE
    if marks.stage_of(seen) is Stage.RESTORED:
        return Doing.WEIGHTS
    return Doing.LOADING if seen.restored else Doing.COMPILING
