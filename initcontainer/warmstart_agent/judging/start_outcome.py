"""Tells from what was observed how a start went. Pure functions."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from warmstart.model.diagnoses import advice_for
from warmstart.model.messages import Offer, PublisherInfo, Report, Timings
from warmstart.reasons import Outcome, Proof, Reason
from warmstart_agent.hook_messages import Decision, Observed
from warmstart_agent.journal import Plan
from warmstart_agent.judging import proofs

STANDING_ASIDE = frozenset(
    {Reason.MODE_OFF, Reason.OBSERVE_ONLY, Reason.UNKNOWN_CACHE, Reason.NAMESPACE_NOT_ALLOWED}
    | {Reason.UNKNOWN_ACCELERATOR, Reason.UNKNOWN_ENGINE, Reason.CACHE_DISABLED, Reason.FIXED_CACHE_DIR}
)
HANG_FACTOR = 3
_NO_PORT_SECONDS = 1.0
_PROBE_SECONDS = 600.0


class StartContext(Struct, frozen=True):
    """What the agent knows of a start besides the hook's messages."""

    now: float
    # Whether the engine has a server, which probes it. A batch job has none, and nor has a headless pod.
    has_server: bool = False
    # Whether someone asked the engine to stop.
    stopping: bool = False
    out_of_memory: bool = False


def decision_of(plan: Plan) -> Decision:
    offer, limits = plan.grant.offer, plan.grant.limits
    return Decision(
        staged=plan.start if plan.staged else None,
        hang_seconds=HANG_FACTOR * offer.build.cold.compile_seconds + limits.hang_seconds if offer else 0.0,
        ignored=plan.grant.ignored,
        stand_aside=plan.grant.reason in STANDING_ASIDE,
    )


def is_over(plan: Plan, seen: Observed, context: StartContext) -> bool:
    if plan.grant.reason in STANDING_ASIDE or not seen.alive or seen.errors or seen.hang:
        return True
    if not seen.all_warm:
        # A server that answers has warm workers, whether or not they said so.
        return seen.probe is not None and context.now - seen.probe.at > _PROBE_SECONDS and not seen.warm
    expects_probe = (context.has_server or proofs.may_hide_a_server(plan)) and proofs.can_be_probed(plan)
    patience = _PROBE_SECONDS if expects_probe else _NO_PORT_SECONDS
    return proofs.is_probed(seen) or context.now - seen.warm_at > patience


def judge(plan: Plan, seen: Observed, context: StartContext, compiled: list[str]) -> Report:
    """`compiled` describes the files that the engine has added to a restored cache."""
    grant = plan.grant
    offer = grant.offer
    restored = plan.staged and seen.applied is not None and seen.applied.restored

    def report(outcome: Outcome, reason: Reason, *details: str, **more: Any) -> Report:
        return Report(
            start=plan.start,
            outcome=outcome,
            reason=reason,
            detail="; ".join(filter(None, (*details, proofs.lacking(plan))))[:1000],
            key=grant.key,
            factors=plan.factors,
            generation=offer.generation if offer else None,
            was_trial=bool(offer and not offer.validated),
            timings=_timings(plan, seen),
            gpus=plan.gpus,
            restored_bytes=plan.restored_bytes,
            damaged=plan.damaged,
            suspect=plan.suspect,
            **more,
        )

    if grant.reason in STANDING_ASIDE:
        return report(Outcome.SKIPPED, grant.reason, grant.detail)
    answered = seen.probe is not None and seen.probe.result in ("answered", "absent")
    may_end = answered or (seen.probe is None and not context.has_server and not seen.fault)
    if seen.errors or seen.hang or not (seen.alive or (seen.all_warm and may_end)):
        outcome, reason, error = _failure(seen, context, restored)
        return report(outcome, reason, error.partition("\n")[0], error=error)
    defect, doubt = proofs.defect(seen), proofs.doubt(plan, seen, context.has_server)
    if defect and context.stopping:
        return report(Outcome.SKIPPED, Reason.INTERRUPTED)
    proven = not doubt and not defect
    proof, why = proofs.proof(seen, offer.build if offer and restored else None, plan.release)
    checked: dict[str, Any] = {"proven": True, "proof": proof.value, "proof_detail": why[:300]} if proven else {}
    if not restored or offer is None:
        convicts = proven and plan.suspect is not None and not proofs.disagreement(plan.suspect.contradicted, seen)
        unproven = f"this start's own answer is bad: {defect}" if defect else doubt
        unpublished = unproven and f"nothing is published, since {unproven}"
        return report(Outcome.MISS, *_why_cold(plan, seen), unpublished, convicts=convicts, **checked)
    if wrong := defect or proofs.disagreement(offer.build, seen):
        contradicted = None if defect else offer.build
        return report(Outcome.FAILED, Reason.WRONG_ANSWER, wrong, error=wrong, contradicted=contradicted)
    limit = doubt or ("" if proof is Proof.COMPARED else proof.sentence(why))
    found = report(*_use(offer, seen, proven, compiled), limit, **checked)
    warm = found.timings.compile_seconds + found.timings.wait_seconds
    return replace(found, saved_seconds=max(offer.build.cold.compile_seconds - warm, 0.0))


def build_of(report: Report, seen: Observed, parent: PublisherInfo | None) -> PublisherInfo:
    """What a publisher says of its cache. A grown generation keeps the cold times of its first ancestor."""
    answer = seen.probe.answers[0] if seen.probe and seen.probe.answers else []
    cold, graphs = (parent.cold, parent.graphs) if parent else (report.timings, _graphs(seen))
    return PublisherInfo("0" * 64, cold, proofs.weights(seen), answer, graphs)


def _failure(seen: Observed, context: StartContext, restored: bool) -> tuple[Outcome, Reason, str]:
    error = seen.errors[0].trace if seen.errors else seen.fault
    if context.stopping:
        return Outcome.SKIPPED, Reason.INTERRUPTED, ""
    if seen.hang:
        return Outcome.FAILED, Reason.WARM_HANG, seen.hang
    # An OOM-killed worker writes no error file, though other workers may.
    if context.out_of_memory and not seen.fault and len(seen.errors) < max(len(seen.joined), 1):
        return Outcome.FAILED, Reason.OUT_OF_MEMORY, error
    if restored:
        return Outcome.FAILED, Reason.WARM_CRASH, error
    compiling = bool(seen.errors and seen.errors[0].in_compiler) and "OutOfMemoryError" not in error
    return Outcome.FAILED, Reason.COMPILE_FAILURE if compiling or advice_for(error) else Reason.COLD_FAILURE, error


def _why_cold(plan: Plan, seen: Observed) -> tuple[Reason, str]:
    if not plan.staged:
        return plan.grant.reason, plan.grant.detail
    if seen.applied and seen.applied.problem:
        return Reason.LOCAL_DISK, seen.applied.problem
    return Reason.DEADLINE, ""


def _use(offer: Offer, seen: Observed, proven: bool, files: list[str]) -> tuple[Outcome, Reason, str]:
    graphs = _graphs(seen)
    compiled = [f"{graphs} graph{'s' * (graphs > 1)}"] if graphs else []
    compiled += [*files, *dict.fromkeys(phrase for warm in seen.warm for phrase in warm.elsewhere)]
    early = seen.applied.early if seen.applied else []
    compiled += [f"kernels of {name} before it asked for a cache" for name in early]
    work = f"it compiled {', '.join(compiled)}" if compiled else ""
    if strangers := sorted({name for joined in seen.joined for name in joined.differs}):
        work = f"some workers have another key, differing in {', '.join(strangers)}"
    # Equal layers find each other's graph even in a cold start, so a find alone does not show that the cache was used.
    used = any(warm.loaded or (warm.found and not 0 < offer.build.graphs <= graphs) for warm in seen.warm)
    if graphs and not used and not offer.reduced:
        return Outcome.UNUSED, Reason.NOT_LOADED, work
    if not offer.validated:
        return Outcome.TRIAL, Reason.TRIAL_PASSED if proven else Reason.UNPROVEN, work
    if not work:
        return Outcome.HIT, Reason.VALIDATED, ""
    return Outcome.PARTIAL, Reason.REDUCED if offer.reduced else Reason.COMPILED_MORE, work


def _graphs(seen: Observed) -> int:
    return min(sum(warm.compiled for warm in seen.warm), 1 << 53)


def _timings(plan: Plan, seen: Observed) -> Timings:
    if not seen.warm:
        return Timings(restore_seconds=plan.restore_seconds)
    ready_at = seen.probe.at if seen.probe else seen.warm_at
    return Timings(
        wait_seconds=round(max(warm.waited for warm in seen.warm), 3),
        restore_seconds=plan.restore_seconds,
        compile_seconds=round(max(warm.compiling for warm in seen.warm), 3),
        ready_seconds=round(min(max(ready_at - plan.launched_at, 0.0), 1e7), 3),
    )
