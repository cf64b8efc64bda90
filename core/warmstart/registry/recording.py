"""Writes what a report means into the entry's record, and into the histories of its key, workload and group."""

from contextlib import suppress

from msgspec.structs import replace

from warmstart.archive import manifest as manifests
from warmstart.errors import DamageError, LimitError, NewerFormatError
from warmstart.model import compatibility, keys
from warmstart.model.messages import Caller, Receipt, Report, Suspect
from warmstart.model.records import EvidenceKind, Member, PastStart, Record, Usage
from warmstart.reasons import Proof
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.rules import blame, lifecycle, pod_groups, workload_history

_BY_LEADER = "it is headless, and its leader answered well"


class Recorder:
    """Records one report."""

    def __init__(self, registry: Registry, scope: Scope, caller: Caller, report: Report) -> None:
        self._registry = registry
        self._records = registry.records
        self._scope = scope
        self._caller = caller
        self._report = report
        self._now = registry.clock()
        self._group = registry.group_memory(scope, pod_groups.placed(caller, report.key, report.factors))

    def record(self, receipt: Receipt) -> bool:
        """Returns whether the engine must be ended. A repeated report changes nothing."""
        registry, report, name = self._registry, self._report, self._scope.usage(self._report.key)
        if not registry.writes:
            return self._group.reported(report, self._now).end_engine
        usage = Usage()
        with suppress(NewerFormatError):
            usage = registry.usage.decide(name, lambda known: (known, known))
        if report.start in usage.counted:  # Usage is written last, so that report was recorded in full.
            return False
        settlement = self._group.reported(report, self._now)
        if report.suspect and not (settlement.held and report.convicts):
            self._cold_retry(report.suspect, usage)
        if not report.follow_up:
            self._outcome(usage, held=settlement.held)
        for member in settlement.settled:
            self._settle(member)
        self._group.forget(settlement.settled)
        self._count(receipt)
        return settlement.end_engine

    def _cold_retry(self, suspect: Suspect, usage: Usage) -> None:
        report, pod = self._report, self._caller.pod

        def rule(record: Record) -> Record:
            if report.convicts and report.key == suspect.key:
                return lifecycle.strike(record, suspect, pod, usage.starts, self._now)
            if report.proven and report.key == suspect.key and suspect.contradicted:
                record = lifecycle.drop_answer(record, suspect.generation, pod, self._now)
            return lifecycle.end_trial(record, suspect.start)

        self._records.change_if_allowed(self._scope.record(suspect.key), rule)

    def _outcome(self, usage: Usage, *, held: bool) -> None:
        report, pod, now = self._report, self._caller.pod, self._now
        generation = report.generation or ""
        damage = self._confirm_damage(report.key, generation, report.damaged) if generation and report.damaged else ""
        proof = Proof(report.proof).sentence(report.proof_detail) if report.proof in list(Proof) else ""

        def rule(record: Record) -> Record:
            if damage:
                return lifecycle.discard(record, generation, EvidenceKind.DAMAGED, pod, damage, now)
            if report.proven and report.outcome in pod_groups.WARM_SUCCESSES:
                record = lifecycle.drop_old_strikes(record, usage.starts, now)
                return lifecycle.record_success(record, generation, report.was_trial and not held, pod, now, proof)
            if blame.suspect_of(report):
                return lifecycle.fail_trial(
                    record, generation, report.start, now + self._registry.policy.limits.lease_seconds
                )
            return lifecycle.end_trial(record, report.start)

        self._records.change_if_allowed(self._scope.record(report.key), rule)

    def _settle(self, member: Member) -> None:
        failure, pod, now = member.failure, self._caller.pod, self._now
        key = failure.key if failure else member.key
        starts = self._registry.usage.read(self._scope.usage(key)).starts if failure else []

        def rule(record: Record) -> Record:
            if failure:
                return lifecycle.strike(record, failure, pod, starts, now)
            return lifecycle.record_success(record, member.generation, True, pod, now, _BY_LEADER)

        self._records.change_if_allowed(self._scope.record(key), rule)

    def _count(self, receipt: Receipt) -> None:
        registry, report, caller = self._registry, self._report, self._caller
        if not report.follow_up:
            placeless = keys.placeless(keys.relevant(report.factors, registry.policy.ignore_factors))
            registry.workloads.change_if_allowed(
                self._scope.workload(caller),
                lambda known: workload_history.after_start(known, caller, report, placeless),
            )
        start = PastStart(self._now, caller.pod, report.outcome, report.reason, receipt.message, receipt.differences)
        if report.timings.phases():
            start = replace(start, timings=report.timings, cold=report.cold)
        # The first release must still read this document.
        shown = compatibility.downgrade(start) if report.is_shown else None
        registry.usage.change_if_allowed(
            self._scope.usage(report.key), lambda known: workload_history.count(known, report.start, shown)
        )

    def _confirm_damage(self, key: str, generation: str, digest: str) -> str:
        """Reads the object again, since it may have been corrupted only on its way to that pod."""
        found, blobs = (
            self._records.read(self._scope.record(key)).find(generation),
            self._registry.blobs(self._scope, key, generation),
        )
        try:
            packs = manifests.load(blobs, found.build.manifest, self._registry.policy.limits).packs if found else []
            if pack := next((each for each in packs if each.digest == digest), None):
                manifests.check_pack(blobs, pack)
        except LimitError:
            return ""
        except DamageError as error:
            return str(error)
        return ""
