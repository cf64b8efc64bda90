"""Where the failures of a group of pods are kept: in the store or, if that may not be written, beside it."""

import threading
from collections.abc import Callable
from typing import Protocol

from cachetools import TTLCache

from warmstart.model import keys
from warmstart.model.messages import Caller, Offer, Report, Suspect
from warmstart.model.records import Group, Member
from warmstart.reasons import Outcome
from warmstart.registry.signed_documents import Documents
from warmstart.rules import pod_groups
from warmstart.rules.blame import DAY
from warmstart.rules.pod_groups import Settlement

FAILURE_SECONDS = DAY
_FAILURES_KEPT = 10_000


class RecentFailures(Protocol):
    """The groups that have failed within FAILURE_SECONDS, for a store that may not be written."""

    def add(self, group: str) -> None: ...

    def __contains__(self, group: str) -> bool: ...


class FailuresInMemory:
    """For a registry that has no replicas."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._groups = TTLCache[str, bool](_FAILURES_KEPT, FAILURE_SECONDS, clock)
        self._lock = threading.Lock()

    def add(self, group: str) -> None:
        with self._lock:
            self._groups[group] = True

    def __contains__(self, group: str) -> bool:
        with self._lock:
            return group in self._groups


class GroupMemory:
    """One caller's group. For a caller that has none it holds nothing. `documents` is None in a read-only mode."""

    def __init__(self, documents: Documents[Group] | None, failures: RecentFailures, name: str, caller: Caller) -> None:
        self._documents = documents if caller.group else None
        self._failures = failures
        self._name = name
        self._revision = f"{name}/{caller.revision}"
        self._caller = caller

    def history(self, start: str) -> tuple[bool, Suspect | None]:
        """Whether an earlier start of the group makes this one cold, and the failure that this one then tests."""
        if not self._caller.group:
            return False, None
        if self._documents is None:
            return self._revision in self._failures, None
        earlier = pod_groups.unconfirmed(self._documents.read(self._name), self._caller, start)
        # A new revision may work because it fixes the pod, so its success says nothing about the cache.
        return earlier is not None, earlier.failure if earlier and earlier.revision == self._caller.revision else None

    def granted(self, start: str, factors: keys.Factors, offer: Offer | None) -> None:
        if self._documents and self._caller.group not in pod_groups.INDEPENDENT:
            self._documents.change(self._name, lambda g: pod_groups.after_grant(g, self._caller, start, factors, offer))

    def reported(self, report: Report, now: float) -> Settlement:
        if self._documents:
            return self._documents.decide(self._name, lambda g: pod_groups.after_start(g, self._caller, report, now))
        if self._caller.group and report.outcome is Outcome.FAILED:
            self._failures.add(self._revision)
        return Settlement()

    def forget(self, settled: list[Member]) -> None:
        if self._documents and any(member.failure for member in settled):
            self._documents.change(self._name, lambda group: pod_groups.forget(group, settled))
