"""Keeps the marks that no agent can: a server's one mark, and that of a pod which is replaced when it fails."""

from warmstart.model import keys
from warmstart.model.messages import AcquireRequest, Caller, Mark, Offer, Stage
from warmstart.model.records import Group, Member
from warmstart.model.reports import Failed, Miss, Report, Served
from warmstart.policy import ALL_PODS
from warmstart.reasons import Reason
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.rules import blame, lifecycle, pod_groups
from warmstart.rules.pod_groups import Verdict


class StoredMarks:
    """The stored mark of one caller. For a pod that restarts by itself it reads and writes nothing."""

    def __init__(self, registry: Registry, scope: Scope, caller: Caller, factors: keys.Factors) -> None:
        self._registry = registry
        self._scope = scope
        self._caller = caller = pod_groups.placed(caller, factors)
        self._factors = factors
        self._name = scope.group(caller) if caller.group else scope.replacement(caller, factors)
        self._is_kept = bool(caller.group or caller.is_replaced)
        self._is_server = bool(caller.group) and registry.writes
        self._group = Group()
        self._had_no_slot = False

    def find(self, start: str) -> tuple[bool, Mark | None]:
        """Returns whether this start must be cold, and the mark that it then tests."""
        registry, caller = self._registry, self._caller
        if not self._is_kept:
            return False, None
        if not registry.writes:
            return f"{self._name}/{caller.revision}" in (registry.recent_failures or ()), None
        self._group = group = pod_groups.as_found(registry.groups.read(self._name), caller, start)
        mark = group.mark if caller.group or group.revision == caller.revision else None
        return mark is not None, mark

    def take_trial_slot(self, key: str, request: AcquireRequest) -> bool | None:
        """Returns whether the whole server may try its Candidates. None if the key's own slots decide that."""
        registry, now, limits = self._registry, self._registry.clock(), self._registry.policy.limits
        if not (self._is_server and keys.spans_pods(self._factors)) or request.cold or request.restarted:
            return None
        record = registry.records.read(self._scope.record(key))
        if not record.candidate or (most := lifecycle.most_trials(record, record.candidate, limits, now)) == ALL_PODS:
            return None
        until = lifecycle.end_of_slot(record.candidate, limits, now)
        self._had_no_slot = pod_groups.peer_had_no_slot(self._group, self._caller) or not registry.trial_slots.decide(
            self._scope.trial_slots(self._factors),
            lambda slots: pod_groups.take_slot(slots, self._name, most, until, now),
        )
        return not self._had_no_slot

    def granted(self, start: str, offer: Offer | None, *, is_loan: bool = False) -> None:
        """Writes a server's mark before its cache is restored."""
        if self._is_server:
            cache = Mark(start, offer.key, offer.generation, on_trial=not offer.validated) if offer else None
            member = Member(start, self._caller.revision, cache, had_no_slot=self._had_no_slot, has_borrowed=is_loan)
            self._registry.groups.change(
                self._name, lambda group: pod_groups.after_grant(group, self._caller, self._factors, member)
            )

    def reported(self, report: Report) -> Verdict:
        """Returns what the report means for caches. Record that, and then call `recorded`."""
        registry, mark, tested = self._registry, blame.blamed(report), report.tested
        if self._is_server:
            is_cold_leader = isinstance(report, Miss) and pod_groups.is_leader(self._factors)
            known = registry.groups.read(self._scope.references(self._factors)).references if is_cold_leader else []
            return registry.groups.decide(
                self._name, lambda group: pod_groups.after_report(group, self._caller, report, known)
            )
        if self._is_kept and registry.recent_failures is not None and not registry.writes:
            if _is_passed_on(mark) or (self._caller.group and isinstance(report, Failed)):
                registry.recent_failures.add(f"{self._name}/{self._caller.revision}")
        elif self._is_kept and registry.writes and (tested or _is_passed_on(mark)):
            registry.groups.change(self._name, lambda known: self._after(known, mark, tested))
        convicts = isinstance(report, Miss) and report.convicts
        found = [tested] if tested else []
        withheld = [mark] if mark and mark.on_trial and not report.follow_up else []
        return Verdict(withheld=withheld, struck=found * convicts, cleared=found * (not convicts))

    def recorded(self, verdict: Verdict) -> None:
        """Clears a server's mark once its strikes are safe, and frees its trial slot once its start is over."""
        if not self._is_server:
            return

        def rule(group: Group) -> tuple[Group, bool]:
            group = pod_groups.after_verdict(group, verdict)
            return group, pod_groups.is_starting(group)

        if not self._registry.groups.decide(self._name, rule):
            name = self._scope.trial_slots(self._factors)
            self._registry.trial_slots.change(name, lambda slots: pod_groups.free_slot(slots, self._name))

    def keep_references(self, report: Served) -> None:
        """Keeps the answers that a leader has just given or been compared with, for a later one that starts cold."""
        if not (self._is_server and report.proven and pod_groups.is_leader(self._factors)):
            return
        registry, now = self._registry, self._registry.clock()
        if isinstance(report, Miss):
            found = [report.answers] if report.answers else []
        else:
            loaded = registry.records.read(self._scope.record(report.key)).find(report.generation or "")
            found = loaded.build.references if loaded else []
        if found:
            name = self._scope.references(self._factors)
            registry.groups.change(name, lambda known: pod_groups.with_references(known, found, now))

    def _after(self, known: Group, mark: Mark | None, tested: Mark | None) -> Group:
        if mark:
            return Group(mark, self._caller.revision)
        return Group() if known.mark and tested and known.mark.start == tested.start else known


def _is_passed_on(mark: Mark | None) -> bool:
    """A Job that ends its own server with SIGKILL looks like this too, and its next pod should hit."""
    return mark is not None and not (mark.stage is Stage.ANSWERED and mark.reason is Reason.INTERRUPTED)
