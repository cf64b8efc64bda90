"""Decides a start's outcome from the hook's messages. Pure functions."""

import math
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.diagnoses import advice_for
from warmstart.model.messages import MAX_SECONDS, Offer, PublisherInfo, Report, Suspect, Timings
from warmstart.reasons import Outcome, Proof, Reason
from warmstart.rules import blame
from warmstart_agent.hook_messages import Observed
from warmstart_agent.judging import comparison, proofs
from warmstart_agent.judging.comparison import Comparison
from warmstart_agent.judging.traces import trace
from warmstart_agent.state import Plan
from warmstart_hook import messages
from warmstart_hook.messages import Decision, Inspection, Verdict

# With these the engine keeps its own cache folders, and the start is not watched.
_SKIP_REASONS = frozenset(
    {Reason.MODE_OFF, Reason.OBSERVE_ONLY, Reason.UNKNOWN_CACHE, Reason.NAMESPACE_NOT_ALLOWED}
    | {Reason.UNKNOWN_ACCELERATOR, Reason.UNKNOWN_ENGINE, Reason.CACHE_DISABLED, Reason.FIXED_CACHE_DIR}
    | {Reason.FORCED_LOAD, Reason.SLOW_DISK}
)
# How long a program that has raised in its warm-up may take to try again.
_RECOVERY_SECONDS = 10.0
# How long after the warm-up a probe's result is awaited, if none is expected and if one is.
_NO_SERVER_SECONDS = 1.0
_PROBE_SECONDS = 600.0


class StartContext(Struct, frozen=True):
    """What the agent knows of a start besides the hook's messages."""

    now: float
    # Whether the engine has a server, which probes it. A batch job and a headless pod have none.
    has_server: bool = False
    # Whether someone asked the engine to stop.
    stopping: bool = False
    out_of_memory: bool = False
    # Whether any restored file has been read. None if that is not known.
    cache_was_read: bool | None = None
    # Whether `warmstart run` will tell the command's exit code, and that code once it has.
    is_supervised: bool = False
    exit_code: int | None = None
    # What the hook saw once the engine had answered.
    inspection: Inspection | None = None


def decision_of(plan: Plan) -> Decision:
    offer = plan.grant.offer if plan.staged else None
    is_trial = offer is not None and not offer.validated
    has_answers = offer is not None and any(each.answers for each in offer.build.references)
    is_probed = plan.will_answer and (plan.engine["probe"] is not None or has_answers)
    return Decision(
        staged=plan.start if plan.staged else None,
        may_use_own=plan.may_use_own,
        ignored_factors=plan.grant.ignored,
        skip=plan.grant.reason in _SKIP_REASONS,
        inputs=plan.inputs,
        is_trial=is_trial,
        is_borrowed=plan.loan is not None,
        known_weights=comparison.known_weights(offer) if offer and is_trial and is_probed else None,
        ask_widely=is_trial or offer.reduced if offer else not plan.probe_has_failed,
    )


def verdict_of(report: Report, seen: Observed) -> Verdict:
    """An engine that has crashed is ending by itself, and is left to print its traceback."""
    is_in_doubt = report.outcome is Outcome.FAILED or (report.was_trial and not report.proven)
    return Verdict(
        end_engine=report.reason in (Reason.WRONG_ANSWER, Reason.UNCHECKED, Reason.WARM_HANG),
        may_serve=not (seen.restored and is_in_doubt) and report.reason is not Reason.PROBE_FAILURE,
        why=report.message(),
    )


def hang_limit(plan: Plan) -> float:
    source, is_unsure = plan.source, keys.spans_pods(plan.factors) or plan.lender is not None
    return blame.limit_of_warm_up(source.build, plan.grant.limits, is_unsure=is_unsure) if source else math.inf


def suspect(plan: Plan, reason: Reason, error: str, **more: Any) -> Suspect | None:
    """This start as a failure of what it restored. It names the start's own key, so a lender gets no strike."""
    source = plan.source
    if source is None:
        return None
    return Suspect(plan.start, plan.grant.key, source.generation, reason, error, on_trial=not source.validated, **more)


def deferred_suspect(plan: Plan) -> Suspect | None:
    """The failure that this start tests, if only some time of serving can settle that."""
    found = plan.suspect
    return found if found and found.late and found.key == plan.grant.key and not plan.staged else None


def is_over(plan: Plan, seen: Observed, context: StartContext) -> bool:
    """Whether there is nothing more to wait for."""
    if plan.grant.reason in _SKIP_REASONS or not seen.alive or seen.raised or seen.hang:
        return True
    if messages.WARMED_UP.name in seen.invalid or messages.PROBE_RESULT.name in seen.invalid:
        return True
    if not seen.all_warm:
        if seen.errors and context.now - seen.errors[0]["at"] > _RECOVERY_SECONDS:
            return True
        # Whoever has answered awaits the verdict, so a worker that never says that it is warm must not hold that up.
        return seen.probe is not None and context.now - seen.probe["at"] > _PROBE_SECONDS
    expects_probe = (context.has_server or proofs.may_hide_a_server(plan)) and proofs.can_be_probed(plan)
    seconds = _PROBE_SECONDS if expects_probe else _NO_SERVER_SECONDS
    return proofs.is_probed(seen) or context.now - seen.warm_at > seconds


def judge(plan: Plan, seen: Observed, context: StartContext, compiled: list[str]) -> Report:
    """`compiled` describes the files that the engine has added to a restored cache."""
    grant = plan.grant
    offer = grant.offer
    restored = plan.staged and seen.restored
    tested, borrowed = plan.suspect, plan.borrowed if restored else ""

    def report(outcome: Outcome, reason: Reason, *details: str, **more: Any) -> Report:
        is_deferred = more.get("proven") and tested and tested.late
        return Report(
            start=plan.start,
            outcome=outcome,
            reason=reason,
            detail="; ".join(
                filter(None, (*details, borrowed, *seen.invalid.values(), proofs.missing_patch_points(plan)))
            )[:1000],
            key=grant.key,
            factors=plan.factors,
            generation=offer.generation if offer else None,
            was_trial=bool(offer and not offer.validated),
            timings=_timings(plan, seen),
            cold=offer.build.cold if offer else None,
            lender=plan.lender.key if plan.lender and restored else "",
            gpus=plan.gpus,
            restored_bytes=plan.restored_bytes,
            damaged=plan.damaged,
            suspect=None if is_deferred else tested,
            **more,
        )

    if grant.reason in _SKIP_REASONS:
        return report(Outcome.SKIPPED, grant.reason, grant.detail)
    if _has_failed(seen, context):
        outcome, reason = blame.classify(_ending(seen, context, restored))
        error = "" if outcome is Outcome.SKIPPED else trace(seen)
        return report(outcome, reason, error.partition("\n")[0], error=error, **_suspicion(plan, seen, context, reason))
    source = plan.source if restored else None
    found = comparison.compare(seen, source) if source and not plan.lender else comparison.alone(seen)
    if found.wrong and context.stopping and not found.answered:
        return report(Outcome.SKIPPED, Reason.INTERRUPTED)
    if found.wrong and seen.in_wide_probe and not restored:
        return report(Outcome.FAILED, Reason.PROBE_FAILURE, found.wrong)
    if found.wrong and restored:
        failure = suspect(plan, Reason.WRONG_ANSWER, found.wrong, answered=found.answered, expected=found.expected)
        return report(Outcome.FAILED, Reason.WRONG_ANSWER, found.wrong, error=found.wrong, failure=failure)
    if seen.invalid:  # A failure counts without the lost message. A success cannot be shown without it.
        return report(Outcome.SKIPPED, Reason.AGENT_ERROR)
    doubt = proofs.why_unproven(plan, seen, context.has_server)
    if not restored or offer is None:
        unproven = doubt or _why_unpublishable(plan, seen, found, context.inspection)
        cold = None if unproven or restored else comparison.reference(seen)
        has_worked = not (doubt or found.wrong)
        convicts = (
            has_worked
            and tested is not None
            and not tested.late
            and blame.convicts(tested, _timings(plan, seen).compile_seconds, cold)
        )
        miss = report(
            Outcome.MISS,
            *_why_cold(plan, seen),
            unproven and f"nothing is published, since {unproven}",
            convicts=convicts,
            bad_answer=bool(found.wrong),
            reference=blame.next_reference(tested, cold) if cold and not convicts else cold,
            **({} if unproven else _proven(found)),
        )
        return miss if offer else replace(miss, factors=final_factors(plan, context.inspection))
    doubt = doubt or (found.why if found.lacks_reference and not offer.validated else "")
    if doubt and seen.probe and not offer.validated:
        failure = suspect(plan, Reason.UNCHECKED, doubt, answered=found.answered)
        return report(Outcome.FAILED, Reason.UNCHECKED, doubt, failure=failure)
    caveat = doubt or ("" if found.proof is Proof.COMPARED else found.proof.sentence(found.why))
    warm = report(*_warm_outcome(offer, seen, not doubt, compiled), caveat, **({} if doubt else _proven(found)))
    spent = warm.timings.compile_seconds + warm.timings.wait_seconds
    return replace(warm, saved_seconds=max(offer.build.cold.compile_seconds - spent, 0.0))


def final_factors(plan: Plan, inspection: Inspection | None) -> keys.Factors:
    """The factors of a start that had no entry, once it has loaded all of its code."""
    if inspection is None or inspection["factors"] is None:
        return plan.factors
    return keys.relevant(plan.factors, [keys.LAZY_CODE + "*"]) | inspection["factors"]


def publisher_info(plan: Plan, report: Report, seen: Observed) -> PublisherInfo:
    """What is stored with this start's cache. A generation that has a parent keeps what that one's cold start gave."""
    if plan.grant.offer and seen.restored:
        return plan.grant.offer.build
    lenders = plan.loan.lenders if plan.loan and seen.restored else {}
    references = [report.reference or comparison.reference(seen)]
    # The upload fills in the manifest's digest.
    return PublisherInfo("0" * 64, report.timings, references, graphs=_graphs(seen), lenders=lenders)


def _proven(found: Comparison) -> dict[str, Any]:
    return {"proven": True, "proof": found.proof.value, "proof_detail": found.why[:300]}


def _why_unpublishable(plan: Plan, seen: Observed, found: Comparison, inspection: Inspection | None) -> str:
    """For a start that has worked without an entry of its own. Empty if its cache and its answers can be trusted."""
    if found.wrong:
        return f"the engine's answer is bad even without a cache: {found.wrong}"
    if inspection is None or inspection["factors"] is None:
        return "the code that it has loaded could not be measured, as its log shows"
    if plan.probe_has_failed and plan.engine["probe"]:
        return "an earlier start failed on warmstart's test requests, so this one was asked only the first"
    if plan.lender and seen.restored and found.proof is not Proof.WARM_UP:
        lent = comparison.compare(seen, plan.lender)
        if lent.wrong or lent.proof is not Proof.COMPARED:
            return "its answers on borrowed kernels are not known to be right, so the next start borrows none"
    return ""


def _has_failed(seen: Observed, context: StartContext) -> bool:
    """An exit is no failure once the engine has answered, or has warmed up and has no server."""
    if seen.probe:
        may_exit = seen.probe["result"] in ("answered", "unsupported")
    else:
        may_exit = (not context.has_server or messages.PROBE_RESULT.name in seen.invalid) and not seen.fault
    has_raised = seen.raised or (bool(seen.errors) and not seen.all_warm)
    return has_raised or bool(seen.hang) or not (seen.alive or (seen.all_warm and may_exit))


def was_oom_killed(seen: Observed, context: StartContext) -> bool:
    """An OOM-killed worker writes no error file, though other workers may."""
    return context.out_of_memory and not seen.fault and len(seen.errors) < max(len(seen.joined), 1)


def _ending(seen: Observed, context: StartContext, restored: bool) -> blame.Ending:
    first = seen.errors[0] if seen.errors else None
    reached = seen.loading or bool(seen.warming or seen.warm or context.cache_was_read)
    has_left = seen.exited_in_order and (not reached or all(each["on_purpose"] for each in seen.exited))
    compiling = first is not None and first["in_compiler"] and not first["out_of_memory"]
    return blame.Ending(
        restored=restored,
        reached_cache=reached,
        stopped=context.stopping or has_left,
        hung=bool(seen.hang),
        out_of_memory=was_oom_killed(seen, context),
        in_compiler=compiling or bool(advice_for(trace(seen))),
        in_wide_probe=seen.in_wide_probe,
    )


def _suspicion(plan: Plan, seen: Observed, context: StartContext, reason: Reason) -> dict[str, Suspect | None]:
    """The report's `failure` or `stop`, if it has one."""
    if reason in blame.WARM_FAILURES:
        seconds = min(hang_limit(plan), MAX_SECONDS) if seen.hang else 0.0
        return {"failure": suspect(plan, reason, trace(seen), seconds=seconds)}
    offer, seconds = plan.source, min(context.now - max(seen.warming, default=context.now), MAX_SECONDS)
    if context.stopping and seen.restored and offer and blame.was_overdue(offer.build, seconds):
        why = f"it was stopped again before it was ready, after {seconds:.0f} s"
        return {"stop": suspect(plan, Reason.WARM_HANG, why, seconds=seconds)}
    return {}


def _why_cold(plan: Plan, seen: Observed) -> tuple[Reason, str]:
    if seen.applied and messages.loaded_own_graphs(seen.applied, seen.warm):
        return Reason.OWN_CACHE, ""
    if seen.has_dropped:
        return Reason.NO_REFERENCE, ""
    if not plan.staged or plan.lender:
        return plan.grant.reason, plan.grant.detail
    if seen.applied and seen.applied["problem"]:
        return Reason.LOCAL_DISK, seen.applied["problem"]
    return Reason.DEADLINE, ""


def _warm_outcome(offer: Offer, seen: Observed, proven: bool, files: list[str]) -> tuple[Outcome, Reason, str]:
    graphs = _graphs(seen)
    compiled = [f"{graphs} graph{'s' * (graphs > 1)}"] if graphs else []
    compiled += [*files, *dict.fromkeys(phrase for warm in seen.warm for phrase in warm["compiled_elsewhere"])]
    early = seen.applied["compiled_early"] if seen.applied else []
    compiled += [f"kernels of {name} before it asked for a cache" for name in early]
    work = f"it compiled {', '.join(compiled)}" if compiled else ""
    if differing := sorted({name for joined in seen.joined for name in joined["differs"]}):
        work = f"some workers have another key, differing in {', '.join(differing)}"
    # Identical layers share a graph, so torch finds graphs in a cold start too. Fewer must have been compiled as well.
    used = any(warm["loaded"] or (warm["found"] and not 0 < offer.build.graphs <= graphs) for warm in seen.warm)
    if graphs and not used and not offer.reduced:
        return Outcome.UNUSED, Reason.NOT_LOADED, work
    if not offer.validated:
        return Outcome.TRIAL, Reason.TRIAL_PASSED if proven else Reason.UNPROVEN, work
    if not work:
        return Outcome.HIT, Reason.VALIDATED, ""
    return Outcome.PARTIAL, Reason.REDUCED if offer.reduced else Reason.COMPILED_MORE, work


def _graphs(seen: Observed) -> int:
    return min(sum(warm["compiled"] for warm in seen.warm), 1 << 53)


def _timings(plan: Plan, seen: Observed) -> Timings:
    if not seen.warm:
        return Timings(restore_seconds=plan.restore_seconds)
    slowest = max(seen.warm, key=lambda warm: warm["compile_seconds"])

    def seconds(value: float) -> float:
        return round(min(max(value, 0.0), MAX_SECONDS), 3)

    return Timings(
        wait_seconds=seconds(max(warm["wait_seconds"] for warm in seen.warm)),
        restore_seconds=plan.restore_seconds,
        compile_seconds=seconds(slowest["compile_seconds"]),
        ready_seconds=seconds(seen.ready_at - plan.launched_at),
        imports_seconds=seconds(slowest["asked_at"] - plan.launched_at),
        weights_seconds=seconds(slowest["weights_seconds"]),
        graphs_seconds=seconds(min(slowest["graphs_seconds"], slowest["compile_seconds"])),
        probe_seconds=seconds(seen.ready_at - seen.warm_at),
    )
