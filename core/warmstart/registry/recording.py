"""Writes what a report means into the entry's record, and into the histories of its key, workload and group."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from warmstart.errors import UNUSABLE_DOCUMENT
from warmstart.model import keys
from warmstart.model.answers import Reference
from warmstart.model.messages import Caller, Damage, Mark
from warmstart.model.records import Record
from warmstart.model.reports import Miss, Receipt, Report, Served, StartSummary, Trial
from warmstart.reasons import Proof, Reason
from warmstart.registry import damage, recalls
from warmstart.registry.paths import Scope
from warmstart.registry.read_scopes import ReadScopes
from warmstart.registry.registry import Registry
from warmstart.registry.stored_marks import StoredMarks
from warmstart.rules import blame, erasure, lifecycle, workload_history
from warmstart.rules.pod_groups import Verdict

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
        self._marks = StoredMarks(registry, scope, caller, self._factors)

    def record(self, receipt: Receipt) -> bool:
        """Returns whether the engine must be ended. A repeated report changes nothing, and gets the same reply."""
        registry, report = self._registry, self._report
        if not registry.writes:
            return self._marks.reported(report).end_engine
        usage = registry.usage.decide(self._scope.usage(report.key), lambda known: (known, known))
        if report.start in usage.counted:  # Usage is written last, so that report was recorded in full.
            return report.start in usage.ended
        verdict = self._marks.reported(report)
        self._apply(verdict)
        if not report.follow_up:
            self._outcome(is_held=verdict.is_held)
        if isinstance(report, Miss) and report.reference and report.proven and not verdict.end_engine:
            self._keep_reference(report, report.reference)
        if isinstance(report, Served) and not (report.follow_up or verdict.is_held or verdict.end_engine):
            self._marks.keep_references(report)
        self._marks.recorded(verdict)
        self._count(receipt, end_engine=verdict.end_engine)
        return verdict.end_engine

    def _apply(self, verdict: Verdict) -> None:
        pod, now, limits = self._caller.pod, self._now, self._registry.policy.limits
        for mark in verdict.withheld:
            self._change(mark.key, partial(lifecycle.fail_trial, mark=mark, limits=limits, now=now))
        for mark in verdict.validated:
            self._change(
                mark.key, partial(lifecycle.validate, generation=mark.generation, by=pod, now=now, proof=_BY_LEADER)
            )
        for mark in verdict.struck:
            if verdict.is_settled or mark.key in self._keys:  # A start with another key shows nothing about it.
                self._strike(mark)
        # A server's Candidates are blamed first, but they must not shield a cache that has answered wrongly before.
        is_wrong = verdict.is_settled and any(each.reason is Reason.WRONG_ANSWER for each in verdict.struck)
        for mark in filter(self._has_answered_wrongly, verdict.cleared if is_wrong else ()):
            self._strike(replace(mark, reason=Reason.WRONG_ANSWER))
        for mark in (*verdict.validated, *verdict.struck, *verdict.cleared):
            self._change(mark.key, partial(lifecycle.end_trial, start=mark.start))

    def _has_answered_wrongly(self, mark: Mark) -> bool:
        evidence = self._registry.records.read(self._scope.record(mark.key)).evidence
        return any(
            each.generation == mark.generation and each.detail.startswith(Reason.WRONG_ANSWER) for each in evidence
        )

    def _strike(self, mark: Mark) -> None:
        registry, pod, now = self._registry, self._caller.pod, self._now
        if self._others.holder(mark.key, mark.generation):
            stored = erasure.storable(self._factors if mark.key in self._keys else {})
            self._change(mark.key, lambda record: lifecycle.strike_as_reader(record, stored, mark, pod, now))
            return
        starts = registry.usage.read(self._scope.usage(mark.key)).starts
        self._change(mark.key, lambda record: lifecycle.strike(record, mark, pod, starts, now))
        recalls.recall(registry, self._scope)

    def _outcome(self, *, is_held: bool) -> None:
        """Validates the start's Candidate if that is due, and frees its slot unless a verdict is still to come."""
        report, pod, now = self._report, self._caller.pod, self._now
        generation = report.generation or ""
        if generation and report.damaged:
            damage.discard_if_confirmed(
                self._registry, self._scope, Damage(report.key, generation, report.damaged), pod
            )
        if not report.was_trial or is_held or blame.blamed(report):
            return

        def rule(record: Record) -> Record:
            if isinstance(report, Trial) and report.proven:
                proof = Proof(report.proof).sentence(report.proof_detail) if report.proof in list(Proof) else ""
                record = lifecycle.validate(record, generation, pod, now, proof)
            return lifecycle.end_trial(record, report.start)

        self._change(report.key, rule)

    def _keep_reference(self, report: Miss, reference: Reference) -> None:
        pod, now = self._caller.pod, self._now
        for key in self._keys:
            self._change(key, lambda record: lifecycle.add_reference(record, reference))
        if (tested := report.tested) and tested.expected and tested.key in self._keys and not report.convicts:
            self._change(tested.key, lambda record: lifecycle.replace_reference(record, reference, pod, now))

    def _count(self, receipt: Receipt, *, end_engine: bool) -> None:
        registry, report, caller = self._registry, self._report, self._caller
        if not report.follow_up:
            placeless = keys.placeless(self._factors)
            for name in {self._scope.workload(caller), self._scope.series(caller, self._factors)}:
                registry.workloads.change(
                    name, lambda known: workload_history.after_start(known, caller, report, placeless)
                )
        # The key is in the document's name, and the start's id among those counted.
        summary = replace(StartSummary.of(report, receipt, caller.pod, self._now), key="", start="")
        shown = summary if report.is_shown else None
        for key in self._keys:
            registry.usage.change(
                self._scope.usage(key),
                lambda known: workload_history.count(known, report.start, shown, end_engine=end_engine),
            )

    def _change(self, key: str, rule: Callable[[Record], Record]) -> None:
        """Changes a record. One that can no longer be trusted or read offers nothing, so it needs no verdict."""
        with suppress(*UNUSABLE_DOCUMENT):
            self._registry.records.change(self._scope.record(key), rule)
