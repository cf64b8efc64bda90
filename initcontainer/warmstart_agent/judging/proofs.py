"""What a healthy start shows about its cache, and what it leaves unknown. Pure functions."""

import hashlib

from warmstart.model import answers
from warmstart.model.messages import PublisherInfo
from warmstart.reasons import Proof
from warmstart_agent.hook_messages import Observed
from warmstart_agent.journal import Plan
from warmstart_hook.engines.vllm import patch_points


def may_hide_a_server(plan: Plan) -> bool:
    """Whether this release could start a server without the hook's knowing."""
    return set(patch_points.ANNOUNCEMENTS) <= set(plan.missing)


def can_be_probed(plan: Plan) -> bool:
    return patch_points.SERVE_HTTP not in plan.missing


def is_probed(seen: Observed) -> bool:
    """Where each data-parallel rank has a server of its own, all of them must have asked."""
    probe = seen.probe
    return probe is not None and (not probe.ranks or {joined.rank for joined in seen.joined} <= set(probe.ranks))


def doubt(plan: Plan, seen: Observed, has_server: bool) -> str:
    """Why a start that did not fail proves nothing. Empty if it does."""
    if seen.probe and seen.probe.result == "inconclusive":
        return seen.probe.detail or "the probe got no answer"
    if not seen.all_warm:
        return f"a worker of vLLM {plan.release} never reached {patch_points.WARM_UP}"
    if is_probed(seen):
        return ""
    if has_server:
        return f"the server of vLLM {plan.release} never reached {patch_points.SERVE_HTTP}, so it was not probed"
    return "it cannot be told whether the engine has a server to probe" if may_hide_a_server(plan) else ""


def proof(seen: Observed, reference: PublisherInfo | None, release: str = "") -> tuple[Proof, str]:
    """How far a sound start was checked, and why no further."""
    if seen.probe is None:
        return Proof.WARM_UP, "it has no API server that the hook can ask"
    if not seen.probe.answers:
        return Proof.WARM_UP, seen.probe.detail
    if reference is None:
        return Proof.ANSWERED, ""
    if not reference.answer:
        return Proof.ANSWERED, "the publisher left no answer"
    if any(warm.reached and patch_points.WEIGHTS not in warm.reached for warm in seen.warm):
        return Proof.ANSWERED, f"vLLM {release} never reached {patch_points.WEIGHTS}"
    if not weights(seen) or not reference.weights:
        return Proof.ANSWERED, "its weights or the publisher's could not be read"
    if weights(seen) != reference.weights:
        return Proof.ANSWERED, "its weights or tokenizer are not known to be the publisher's"
    return Proof.COMPARED, ""


def lacking(plan: Plan) -> str:
    if not plan.missing:
        return ""
    return f"vLLM {plan.release} lacks the patch point {' and '.join(plan.missing)}, so look for a newer warmstart"


def defect(seen: Observed) -> str:
    """What is wrong with the engine's answers by themselves."""
    if seen.probe is None:
        return ""
    if seen.probe.result == "broken":
        return seen.probe.detail or "the request failed"
    return next(filter(None, map(answers.defect, seen.probe.answers)), "")


def disagreement(reference: PublisherInfo | None, seen: Observed) -> str:
    if not reference or not seen.probe or proof(seen, reference)[0] is not Proof.COMPARED:
        return ""
    return next(filter(None, (answers.disagreement(reference.answer, each) for each in seen.probe.answers)), "")


def weights(seen: Observed) -> str:
    """Names all that an answer depends on besides the key: every worker's weights, and the question's tokens."""
    parts = sorted(warm.weights for warm in seen.warm)
    if seen.probe and seen.probe.prompt:
        parts.append(str(seen.probe.prompt))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32] if all(parts) else ""
