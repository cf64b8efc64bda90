"""The rules for a command's history, which says whose plan its next launch gets. Pure functions."""

from msgspec.structs import replace

from warmstart.model.records import Workload
from warmstart.rules.blame import DAY, HOUR

# How long a command goes without its plan after one failure with it, and after more in a row. The first is long
# enough for the cache that replaces a failed one to have its trial.
WITHHELD_SECONDS = (HOUR, 7 * DAY)


def after_launch(history: Workload, key: str, *, had_plan: bool, now: float) -> Workload:
    """`key` is empty for a launch that failed. Of those that overlap with a failure, none changes the count."""
    history = replace(history, last_key=key or history.last_key)
    if not had_plan or is_withheld(history, now):
        return history
    return replace(history, failures=0 if key else history.failures + 1, failed_at=0.0 if key else now)


def is_withheld(history: Workload, now: float) -> bool:
    return history.failures > 0 and now < history.failed_at + WITHHELD_SECONDS[history.failures > 1]
