"""Decides a start's outcome from the hook's messages. Pure functions."""

import math
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.answers import Reference
from warmstart.model.diagnoses import advice_for
from warmstart.model.messages import MAX_SECONDS, Offer, PublisherInfo, Stage, Timings
from warmstart.model.reports import Excuse, Failed, Hit, Miss, Partial, Report, Served, Skipped, Trial, Unused
from warmstart.reasons import Proof, Reason
from warmstart.rules import blame
from warmstart_agent.check import comparison, marks, proofs
from warmstart_agent.check.comparison import Comparison
from warmstart_agent.check.traces import trace
from warmstart_agent.pod.hook_messages import Observed
from warmstart_agent.pod.state import Plan
from warmstart_hook import messages
from warmstart_hook.messages import Decision, Inspection, Verdict

R = TypeVar("R", bound=Report)
# With these the engine keeps its own cache folders, and the start is not watched.
_SKIP_REASONS = frozenset(
    {Reason.MODE_OFF, Reason.OBSERVE_ONLY, Reason.UNKNOWN_CACHE, Reason.NAMESPACE_NOT_ALLOWED}
    | {Reason.UNKNOWN_ACCELERATOR, Reason.UNKNOWN_ENGINE, Reason.CACHE_DISABLED, Reason.FIXED_CACHE_DIR}
    | {Reason.FORCED_LOAD, Reason.SLOW_DISK, Reason.SMALL_DISK, Reason.OWN_CACHE}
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
    # Whether `warmstart run` will tell the command's exit code, and that code once it has.
    is_supervised: bool = False
    exit_code: int | None = None
    # What the hook saw once the engine had answered.
    inspection: Inspection | None = None
    # Whether it has compiled as many kernels as its restored cache holds.
    has_rebuilt_all: bool = False


def decision_of(plan: Plan) -> Decision:
    offer = plan.grant.offer if plan.staged else None
    is_trial = offer is not None and not offer.validated
    has_answers = offer is not None and any(each.answers for each in offer.build.references)
    is_probed = plan.will_answer and (plan.engine["probe"] is not None or has_answers)
    return Decision(
        staged=plan.start if plan.staged else None,
        ignored_factors=plan.grant.ignored,
        skip=plan.grant.reason in _SKIP_REASONS,
        inputs=plan.inputs,
        is_trial=is_trial,
        is_borrowed=plan.loan is not None,
        known_weights=comparison.known_weights(offer) if offer and is_trial and is_probed else None,
        ask_widely=is_trial or offer.reduced if offer else plan.grant.may_publish and not plan.probe_has_failed,
    )


def verdict_of(report: Report, seen: Observed) -> Verdict:
    """Tells the hook what to do. An engine that has crashed is left to print its traceback, and end by itself."""
    is_in_doubt = isinstance(report, Failed) or (
        report.was_trial and not (isinstance(report, Served) and report.proven)
    )
    return Verdict(
        end_engine=report.reason in (Reason.WRONG_ANSWER, Reason.UNCHECKED, Reason.WARM_HANG),
        may_serve=not (seen.restored and is_in_doubt) and report.reason is not Reason.PROBE_FAILURE,
        why=report.message(),
    )


def hang_limit(plan: Plan) -> float:
    source, is_unsure = plan.source, keys.spans_pods(plan.factors) or plan.lender is not None
    return blame.limit_of_warm_up(source.build, plan.grant.limits, is_unsure=is_unsure) if source else math.inf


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
    """Returns the start's report. `compiled` describes the files that the engine has added to a restored cache."""
    if plan.grant.reason in _SKIP_REASONS:
        return _report(Skipped, plan, seen, plan.grant.reason, plan.grant.detail)
    if seen.applied and not plan.staged:  # The engine's user can write any message.
        seen = replace(seen, applied={**seen.applied, "restored": False})
    if _has_failed(seen, context):
        return _unfinished(plan, seen, context, _why_failed(seen, context), "")
    restored, offer = seen.restored, plan.grant.offer
    found = comparison.compare(seen, offer) if restored and offer else comparison.alone(seen)
    if found.wrong and context.stopping and not found.answered:
        return _unfinished(plan, seen, context, Reason.INTERRUPTED, "")
    if found.wrong and (restored or seen.in_wide_probe):
        reason = Reason.WRONG_ANSWER if restored else Reason.PROBE_FAILURE
        return _unfinished(plan, seen, context, reason, found.wrong, answered=found.answered, expected=found.expected)
    if seen.invalid:  # A failure counts without the lost message. A success cannot be shown without it.
        return _report(Skipped, plan, seen, Reason.AGENT_ERROR)
    doubt = proofs.why_unproven(plan, seen, context.has_server)
    if not restored or offer is None:
        return _miss(plan, seen, context, found, doubt)
    doubt = doubt or (found.why if found.lacks_reference and not offer.validated else "")
    if doubt and seen.probe and not offer.validated:
        return _unfinished(plan, seen, context, Reason.UNCHECKED, doubt, answered=found.answered)
    caveat = doubt or ("" if found.proof is Proof.COMPARED else found.proof.sentence(found.why))
    kind, reason, work = _warm_outcome(offer, seen, not doubt, compiled, context.has_rebuilt_all)
    in_series = (
        plan.overlap and plan.overlap["doubt"] and f"its processes began in series, since {plan.overlap['doubt']}"
    )
    warm = _report(kind, plan, seen, reason, work, caveat, in_series or "", **({} if doubt else _proven(found)))
    spent = warm.timings.compile_seconds + warm.timings.wait_seconds
    saved = offer.build.cold.compile_seconds - spent
    if plan.overlap and plan.overlap["was_early"]:
        saved += max(offer.build.cold.imports_seconds - warm.timings.imports_seconds, 0.0)
    return replace(warm, saved_seconds=max(saved, 0.0))


def _report(kind: type[R], plan: Plan, seen: Observed, reason: Reason, *details: str, **more: Any) -> R:
    offer, lender = plan.grant.offer, plan.lender if seen.restored else None
    parts = (*details, lender and plan.borrowed, *seen.invalid.values(), proofs.missing_patch_points(plan))
    common: dict[str, Any] = {
        "detail": "; ".join(part for part in parts if part)[:1000],
        "key": plan.grant.key,
        "factors": plan.factors,
        "generation": offer and offer.generation,
        "was_trial": bool(offer and not offer.validated),
        "timings": _timings(plan, seen),
        "cold": offer and offer.build.cold,
        "lender": lender.key if lender else "",
        "gpus": plan.gpus,
        "restored_bytes": plan.restored_bytes,
        "damaged": plan.damaged,
    }
    return kind(plan.start, reason, **common, **more)


def _unfinished(
    plan: Plan, seen: Observed, context: StartContext, reason: Reason, why: str, **answers: Reference | None
) -> Report:
    """Returns the report of a start that has ended or is to be ended. `why` is empty if its trace says that."""
    stage, is_stopped = marks.stage_of(seen), reason is Reason.INTERRUPTED
    error, is_oom = why or ("" if is_stopped else trace(seen)), reason is Reason.OUT_OF_MEMORY
    has_left = is_stopped and not context.stopping
    mark = marks.of(plan, stage, reason=reason, error=error, is_excused=is_oom, **answers)
    # A cold start that fails where the warm one did shows that the cache was not the cause.
    has_tested = plan.tested and stage >= plan.tested.stage and not (is_stopped or is_oom)
    more: dict[str, Any] = {"error": error, "mark": mark if seen.restored and not has_left else None}
    more |= {"tested": plan.tested if has_tested else None, "excuse": Excuse.FORCED if is_oom else Excuse.NONE}
    return _report(Skipped if is_stopped else Failed, plan, seen, reason, error.partition("\n")[0], **more)


def _miss(plan: Plan, seen: Observed, context: StartContext, found: Comparison, doubt: str) -> Miss:
    unproven, tested = doubt or _why_unpublishable(plan, seen, found, context.inspection), plan.tested
    cold = None if unproven or seen.restored else comparison.reference(seen)
    if tested and tested.stage is Stage.ANSWERED and not unproven:
        tested = None  # Only some time of serving can settle it.
    convicts = bool(
        tested and tested.stage < Stage.ANSWERED and not (doubt or found.wrong) and blame.convicts(tested, cold)
    )
    miss = _report(
        Miss,
        plan,
        seen,
        *_why_cold(plan, seen),
        unproven and f"nothing is published, since {unproven}",
        tested=tested,
        convicts=convicts,
        bad_answer=bool(found.wrong),
        answers=comparison.reference(seen) if keys.spans_pods(plan.factors) and found.proof is Proof.ANSWERED else None,
        reference=blame.next_reference(tested, cold) if cold and not convicts else cold,
        **({} if unproven else _proven(found)),
    )
    return miss if plan.grant.offer else replace(miss, factors=final_factors(plan, context.inspection))


def final_factors(plan: Plan, inspection: Inspection | None) -> keys.Factors:
    """The factors of a start that had no entry, once it has loaded all of its code."""
    if inspection is None or inspection["factors"] is None:
        return plan.factors
    return keys.relevant(plan.factors, [keys.LAZY_CODE + "*"]) | inspection["factors"]


def publisher_info(plan: Plan, report: Served, seen: Observed) -> PublisherInfo:
    """What is stored with this start's cache. A generation that has a parent keeps what that one's cold start gave."""
    if plan.grant.offer and seen.restored:
        return plan.grant.offer.build
    lenders = plan.loan.lenders if plan.loan and seen.restored else {}
    references = [(report.reference if isinstance(report, Miss) else None) or comparison.reference(seen)]
    # The upload fills in the manifest's digest.
    return PublisherInfo("0" * 64, report.timings, references, graphs=_graphs(seen), lenders=lenders)


def _proven(found: Comparison) -> dict[str, Any]:
    return {"proven": True, "proof": found.proof.value, "proof_detail": found.why[:300]}


def _why_unpublishable(plan: Plan, seen: Observed, found: Comparison, inspection: Inspection | None) -> str:
    """Returns why a cold start that has worked must publish nothing, or an empty string."""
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
    """Whether it has ended too soon. An exit is no failure once it has answered, or has warmed up with no server."""
    if seen.probe:
        may_exit = seen.probe["result"] in ("answered", "unsupported")
    else:
        may_exit = (not context.has_server or messages.PROBE_RESULT.name in seen.invalid) and not seen.fault
    has_raised = seen.raised or (bool(seen.errors) and not seen.all_warm)
    return has_raised or bool(seen.hang) or not (seen.alive or (seen.all_warm and may_exit))


def was_oom_killed(seen: Observed, context: StartContext) -> bool:
    """Whether an OOM kill ended a worker. That one writes no error file, though the others may."""
    return context.out_of_memory and not seen.fault and len(seen.errors) < max(len(seen.joined), 1)


def _why_failed(seen: Observed, context: StartContext) -> Reason:
    has_loaded = marks.stage_of(seen) > Stage.RESTORED
    if seen.hang:
        return Reason.WARM_HANG
    has_left = seen.exited_in_order and (context.exit_code == 0 or all(each["on_purpose"] for each in seen.exited))
    if context.stopping or has_left:
        return Reason.INTERRUPTED
    if seen.in_wide_probe and not seen.restored:
        return Reason.PROBE_FAILURE
    if was_oom_killed(seen, context):
        return Reason.OUT_OF_MEMORY
    if seen.restored:
        return Reason.WARM_CRASH if has_loaded else Reason.EARLY_FAILURE
    in_compiler = any(error["in_compiler"] and not error["out_of_memory"] for error in seen.errors[:1])
    return Reason.COMPILE_FAILURE if in_compiler or advice_for(trace(seen)) else Reason.COLD_FAILURE


def _why_cold(plan: Plan, seen: Observed) -> tuple[Reason, str]:
    if seen.has_dropped:
        return Reason.NO_REFERENCE, ""
    if not plan.staged or plan.lender:
        return plan.grant.reason, plan.grant.detail
    if seen.applied and seen.applied["problem"]:
        return Reason.LOCAL_DISK, seen.applied["problem"]
    return Reason.DEADLINE, ""


def _warm_outcome(
    offer: Offer, seen: Observed, proven: bool, files: list[str], has_rebuilt_all: bool
) -> tuple[type[Hit | Partial | Trial | Unused], Reason, str]:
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
    # Without torch.compile, only kernels show whether the cache was used.
    if not used and ((graphs and not offer.reduced) or (has_rebuilt_all and not offer.build.graphs)):
        return Unused, Reason.NOT_LOADED, work
    if not offer.validated:
        return Trial, Reason.TRIAL_PASSED if proven else Reason.UNPROVEN, work
    if not work:
        return Hit, Reason.VALIDATED, ""
    return Partial, Reason.REDUCED if offer.reduced else Reason.COMPILED_MORE, work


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
