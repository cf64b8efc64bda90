"""The rules for a command's history, which says whose plan its next launch gets. Pure functions."""

from msgspec.structs import replace

from warmstart.model.records import Workload
from warmstart.rules.blame import DAY

# After this many failures in a row with a plan, each followed by a start that served without, the plan is suspected.
_FAILURES = 2
_WITHHELD_SECONDS = 7 * DAY


def after_launch(history: Workload, key: str, *, had_plan: bool, now: float) -> Workload:
    """`key` is empty for a launch that failed. Of those that fail side by side, only the first counts."""
    if key:
        failures = 0 if had_plan else history.failures
        return replace(history, last_key=key, failures=failures, failed_at=history.failed_at if failures else 0.0)
    if history.last_key and had_plan:
        return replace(history, last_key="", failures=history.failures + 1, failed_at=now)
    return replace(history, last_key="")


def suspects_plan(history: Workload, now: float) -> bool:
    """Whether the latest launch failed with a plan, or such failures have recurred lately."""
    has_recurred = history.failures >= _FAILURES and now < history.failed_at + _WITHHELD_SECONDS
    return has_recurred or (history.failures > 0 and not history.last_key)
