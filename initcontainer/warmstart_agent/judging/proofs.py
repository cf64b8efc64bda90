"""What a healthy start shows about its cache, and what it leaves unknown. Pure functions."""

import hashlib

from warmstart.model import answers
from warmstart.model.answers import Answer
from warmstart.model.messages import PublisherInfo
from warmstart.reasons import Proof
from warmstart_agent.hook_messages import Observed
from warmstart_agent.state import Plan


def may_hide_a_server(plan: Plan) -> bool:
    """Whether this release of the engine could start a server that the hook does not notice."""
    points = plan.engine["patch_points"]
    return bool(points["server"]) and set(points["server"]) <= set(points["missing"])


def can_be_probed(plan: Plan) -> bool:
    points = plan.engine["patch_points"]
    return points["probe"] not in points["missing"]


def is_probed(seen: Observed) -> bool:
    """If each data-parallel rank has a server of its own, each must have been probed."""
    ranks = {joined["data_parallel_rank"] for joined in seen.joined}
    return seen.probe is not None and (not seen.probe["ranks"] or ranks <= set(seen.probe["ranks"]))


def reached(plan: Plan, seen: Observed, announced: list[str]) -> list[str]:
    """The patch points that the start passed. `announced` are those from before its first worker."""
    points = plan.engine["patch_points"]
    names = [name for name in announced if name in points["server"]]
    names += [name for warm in seen.warm for name in warm["reached"]]
    return list(dict.fromkeys([*names, points["probe"]] if names and seen.probe else names))[:32]


def why_unproven(plan: Plan, seen: Observed, has_server: bool) -> str:
    """Why a start that did not fail proves nothing. Empty if it is proven."""
    release, points = plan.engine["release"], plan.engine["patch_points"]
    if seen.probe and seen.probe["result"] == "inconclusive":
        return seen.probe["detail"] or "the probe got no answer"
    if not seen.all_warm:
        return f"a worker of {release} never reached {points['warm_up']}"
    if is_probed(seen):
        return ""
    if has_server:
        return f"{release} never reached {points['probe']}, so it was not probed"
    return "the hook cannot tell whether the engine has a server to probe" if may_hide_a_server(plan) else ""


def proof(plan: Plan, seen: Observed, reference: PublisherInfo | None) -> tuple[Proof, str]:
    """How a healthy start was checked, and why no stronger check was possible."""
    weights_point = plan.engine["patch_points"]["weights"]
    if seen.probe is None:
        return Proof.WARM_UP, "it has no API server that the hook can probe"
    if not seen.probe["answers"]:
        return Proof.WARM_UP, seen.probe["detail"]
    if reference is None:
        return Proof.ANSWERED, ""
    if not reference.answer:
        return Proof.ANSWERED, "the publisher stored no answer to compare with"
    if any(warm["reached"] and weights_point not in warm["reached"] for warm in seen.warm):
        return Proof.ANSWERED, f"{plan.engine['release']} never reached {weights_point}"
    if not weights(seen) or not reference.weights:
        return Proof.ANSWERED, "its weights or the publisher's could not be read"
    if weights(seen) != reference.weights:
        return Proof.ANSWERED, "its weights or tokenizer are not known to be the publisher's"
    return Proof.COMPARED, ""


def missing_patch_points(plan: Plan) -> str:
    missing = " and ".join(plan.engine["patch_points"]["missing"])
    return missing and f"{plan.engine['release']} lacks the patch point {missing}, so look for a newer warmstart"


def wrong_answer(plan: Plan, seen: Observed, reference: PublisherInfo | None) -> tuple[str, Answer]:
    """What is wrong with an answer both times that it was asked for, and that answer if it is valid in itself."""
    if seen.probe and seen.probe["result"] == "failed":
        return seen.probe["detail"] or "the request failed", []
    for first, second in _pairs(seen):
        if (fault := _fault(plan, seen, reference, first)) and _fault(plan, seen, reference, second):
            return fault, [] if answers.defect(first) else first
    return "", []


def passing_fault(plan: Plan, seen: Observed, reference: PublisherInfo | None) -> str:
    """An answer that was wrong only once ends no engine, and proves none."""
    faults = (_fault(plan, seen, reference, answer) for pair in _pairs(seen) for answer in pair)
    return next((f"one of two answers was wrong: {fault}" for fault in faults if fault), "")


def _pairs(seen: Observed) -> list[tuple[Answer, Answer]]:
    first, second = seen.answers, seen.repeated_answers
    return list(zip(first, second if len(second) == len(first) else first, strict=True))


def _fault(plan: Plan, seen: Observed, reference: PublisherInfo | None, answer: Answer) -> str:
    is_compared = reference is not None and proof(plan, seen, reference)[0] is Proof.COMPARED
    return answers.defect(answer) or (
        answers.disagreement(reference.answer, answer) if reference and is_compared else ""
    )


def weights(seen: Observed) -> str:
    """A digest of all that an answer depends on besides the key: every worker's weights, and the prompt's tokens."""
    parts = sorted(warm["weights"] for warm in seen.warm)
    if seen.answered_apart and len(set(parts)) > 1:
        return ""  # Two models may have one key, and it is not known which answer is whose.
    if seen.probe and seen.probe["prompt_tokens"]:
        parts.append(str(seen.probe["prompt_tokens"]))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32] if all(parts) else ""
