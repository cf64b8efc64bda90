"""Writes what a report means into the entry's record, and into the histories of its key, workload and group."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from warmstart.errors import UNUSABLE_DOCUMENT
from warmstart.model import keys
from warmstart.model.answers import Reference
from warmstart.model.messages import Caller, Damage, Receipt, Report, Suspect
from warmstart.model.records import Member, PastStart, Record, Usage
from warmstart.reasons import Outcome, Proof
from warmstart.registry import damage, recalls
from warmstart.registry.paths import Scope
from warmstart.registry.read_scopes import ReadScopes
from warmstart.registry.registry import Registry
from warmstart.rules import blame, erasure, lifecycle, pod_groups, workload_history

_BY_LEADER = "it is headless, and its leader answered well"


class Recorder:
    """Records one report.

    A cold start may load code that its grant's key did not cover, and so end with another key. It is then recorded
    under both, since the next start asks for the first again unless this one publishes.
    """

    def __init__(
        self, registry: Registry, scope: Scope, others: ReadScopes, caller: Caller, report: Report, granted_key: str
    ) -> None:
        self._registry = registry
        self._scope = scope
        self._others = others
        self._caller = caller
        self._report = report
        self._keys = [granted_key, report.key] if granted_key not in ("", report.key) else [report.key]
        self._factors = keys.relevant(report.factors, registry.policy.ignore_factors)
        self._now = registry.clock()
        self._group = registry.group_memory(scope, pod_groups.placed(caller, self._factors))

    def record(self, receipt: Receipt) -> bool:
        """Returns whether the engine must be ended. A repeated report changes nothing, and gets the same reply."""
        registry, report = self._registry, self._report
        if not registry.writes:
            return self._group.reported(report, self._now).end_engine
        usage = registry.usage.decide(self._scope.usage(report.key), lambda known: (known, known))
        if report.start in usage.counted:  # Usage is written last, so that report was recorded in full.
            return report.start in usage.ended
        settlement = self._group.reported(report, self._now)
        if report.suspect and not (settlement.held and report.convicts):
            self._cold_retry(report.suspect)
        if not report.follow_up:
            self._outcome(usage, held=settlement.held)
        if report.reference and report.proven and report.outcome is Outcome.MISS:
            self._keep_reference(report.reference)
        for member in settlement.settled:
            self._settle(member)
        self._group.forget(settlement.settled)
        self._count(receipt, end_engine=settlement.end_engine)
        return settlement.end_engine

    def _cold_retry(self, suspect: Suspect) -> None:
        if self._report.convicts and suspect.key in self._keys:
            self._strike(suspect, self._factors)
        else:
            self._change(suspect.key, lambda record: lifecycle.end_trial(record, suspect.start))

    def _strike(self, suspect: Suspect, factors: keys.Factors) -> None:
        """`factors` are the suspect's, if they are known."""
        registry, pod, now = self._registry, self._caller.pod, self._now
        if self._others.holder(suspect.key, suspect.generation):
            stored = erasure.storable(factors)
            self._change(suspect.key, lambda record: lifecycle.strike_as_reader(record, stored, suspect, pod, now))
            return
        starts = registry.usage.read(self._scope.usage(suspect.key)).starts
        self._change(suspect.key, lambda record: lifecycle.strike(record, suspect, pod, starts, now))
        recalls.recall(registry, self._scope)

    def _outcome(self, usage: Usage, *, held: bool) -> None:
        registry, report, pod, now = self._registry, self._report, self._caller.pod, self._now
        generation = report.generation or ""
        if generation and report.damaged:
            damage.discard_if_confirmed(registry, self._scope, Damage(report.key, generation, report.damaged), pod)
        proof = Proof(report.proof).sentence(report.proof_detail) if report.proof in list(Proof) else ""

        def rule(record: Record) -> Record:
            if report.was_trial and blame.suspect_of(report):
                return lifecycle.fail_trial(record, generation, report.start, registry.policy.limits, now)
            if report.proven and report.outcome in pod_groups.WARM_SUCCESSES:
                record = lifecycle.drop_old_strikes(record, usage.starts, now)
                if held:
                    return record  # It keeps its slot until its leader has answered.
                record = lifecycle.record_success(record, generation, report.was_trial, pod, now, proof)
            return lifecycle.end_trial(record, report.start)

        self._change(report.key, rule)

    def _keep_reference(self, reference: Reference) -> None:
        report, pod, now = self._report, self._caller.pod, self._now
        for key in self._keys:
            self._change(key, lambda record: lifecycle.add_reference(record, reference))
        if (tested := report.suspect) and tested.expected and tested.key in self._keys and not report.convicts:
            self._change(tested.key, lambda record: lifecycle.replace_reference(record, reference, pod, now))

    def _settle(self, member: Member) -> None:
        if member.failure:
            self._strike(member.failure, {})
            return
        pod, now = self._caller.pod, self._now
        self._change(
            member.key,
            lambda record: lifecycle.end_trial(
                lifecycle.record_success(record, member.generation, True, pod, now, _BY_LEADER), member.start
            ),
        )

    def _count(self, receipt: Receipt, *, end_engine: bool) -> None:
        registry, report, caller = self._registry, self._report, self._caller
        if not report.follow_up:
            placeless = keys.placeless(self._factors)
            for name in {self._scope.workload(caller), self._scope.series(caller, self._factors)}:
                registry.workloads.change(
                    name, lambda known: workload_history.after_start(known, caller, report, placeless)
                )
        start = PastStart(self._now, caller.pod, report.outcome, report.reason, receipt.message, receipt.differences)
        start = replace(start, trace=report.error, worded=True)
        if report.timings.phases():
            start = replace(start, timings=report.timings, cold=report.cold)
        shown = start if report.is_shown else None
        for key in self._keys:
            registry.usage.change(
                self._scope.usage(key),
                lambda known: workload_history.count(known, report.start, shown, end_engine=end_engine),
            )

    def _change(self, key: str, rule: Callable[[Record], Record]) -> None:
        """Changes a record. One that can no longer be trusted or read offers nothing, so it needs no verdict."""
        with suppress(*UNUSABLE_DOCUMENT):
            self._registry.records.change(self._scope.record(key), rule)
