"""Compares a start's answers with those of a cold start that had the same weights. Pure functions."""

from collections import Counter

import msgspec
from msgspec import Struct

from warmstart.model import answers, keys
from warmstart.model.answers import Answer, Reference
from warmstart.model.messages import Offer
from warmstart.reasons import Proof
from warmstart_agent.pod.hook_messages import Observed
from warmstart_hook.messages import NO_ERROR, Reply, Wave

_MAX_WEIGHTS_LENGTH = 300
_MAX_QUESTIONS = 32
# One answer in this many of a batch may be off: in a mixture of experts, rounding can send a token to another expert.
_ONE_OUTLIER_IN = 8


class Comparison(Struct, frozen=True):
    """What a start's answers show."""

    proof: Proof
    # Why no stronger proof was possible.
    why: str = ""
    # What is wrong with them, if anything is.
    wrong: str = ""
    # Whether only a reference that the generation lacks could prove it.
    lacks_reference: bool = False
    # The reference that they were compared with, and the answers themselves unless one is invalid.
    expected: Reference | None = None
    answered: Reference | None = None


def weights(seen: Observed) -> str:
    """What an answer depends on besides the key: the workers' weights and the prompts' tokens. Empty if unknown."""
    parts = sorted({warm["weights"] for warm in seen.warm})
    joined = ",".join([*parts, *filter(None, [seen.probe and seen.probe["prompts"]])]) if all(parts) else ""
    return joined if len(joined) <= _MAX_WEIGHTS_LENGTH else keys.digest(joined)


def known_weights(offer: Offer) -> list[str] | None:
    """The workers' digests in the generation's references. None if a reference does not show them."""
    found = [each.weights for each in offer.build.references]
    return None if any(not each or ":" in each for each in found) else ",".join(found).split(",")


def reference(seen: Observed) -> Reference:
    """A cold start's answers to the questions that it answered validly, and alike each time. None, unless most are."""
    given: dict[str, list[Answer]] = {}
    for wave in _waves(seen):
        for reply in wave["replies"]:
            given.setdefault(reply["question"], []).append(_answer(reply))
    repeated = [
        (question, first)
        for question, (first, *others) in given.items()
        if first and not any(answers.defect(each) or answers.disagreement(first, each) for each in (first, *others))
    ]
    is_by_chance = 2 * len(repeated) < len(given)
    return Reference(weights(seen), {} if is_by_chance else dict(repeated[:_MAX_QUESTIONS]))


def alone(seen: Observed) -> Comparison:
    """What the answers show without any reference."""
    if seen.probe is None:
        return Comparison(Proof.WARM_UP, "it has no API server that the hook can probe")
    if seen.probe["result"] == "failed":
        return Comparison(Proof.WARM_UP, wrong=seen.probe["detail"] or "the request failed")
    waves = _waves(seen)
    first = [_answer(reply) for wave in waves if wave["name"] == waves[0]["name"] for reply in wave["replies"]]
    if not any(first):
        return Comparison(Proof.WARM_UP, seen.probe["detail"] or "it gives no tokens")
    return Comparison(Proof.ANSWERED, wrong=next(filter(None, map(answers.defect, first)), ""))


def compare(seen: Observed, offer: Offer) -> Comparison:
    """Compares the answers of a start on that generation with its reference."""
    own, references = alone(seen), offer.build.references
    expected = next((each for each in references if each.weights == weights(seen)), None)
    if own.wrong:
        return own
    if expected is None or (expected.answers and not _waves(seen)):
        has_answers = own.proof is Proof.ANSWERED
        why = "no cold start had its weights and tokenizer" if has_answers else own.why
        lacks = has_answers or any(each.answers for each in references)
        return Comparison(own.proof, why, lacks_reference=lacks, answered=reference(seen) if has_answers else None)
    asked = [wave for wave in _waves(seen) if any(reply["question"] in expected.answers for reply in wave["replies"])]
    usually_off = _usually_off(asked, expected)
    for wave in asked:
        if found := _fault(wave, expected, usually_off):
            # Where the weights are unknown, it may be a fine-tune. That is reason enough to end only a trial.
            is_excused = offer.validated and not expected.weights and found.answered
            return Comparison(own.proof, "its weights are unknown") if is_excused else found
    if all(wave["replies"][0]["question"] == NO_ERROR for wave in asked):
        return Comparison(own.proof, own.why or "a cold start's own answers did not repeat")
    return Comparison(Proof.COMPARED, expected=expected)


def _usually_off(waves: list[Wave], expected: Reference) -> set[str]:
    """The questions whose answers differ more often than not. Those are no outliers."""
    votes = Counter[str]()
    for reply in (reply for wave in waves for reply in wave["replies"] if reply["question"] in expected.answers):
        votes[reply["question"]] += (
            1 if answers.disagreement(expected.answers[reply["question"]], _answer(reply)) else -1
        )
    return set(+votes)


def _fault(wave: Wave, expected: Reference, usually_off: set[str]) -> Comparison | None:
    given = [(reply["question"], _answer(reply)) for reply in wave["replies"] if reply["question"] in expected.answers]
    for _, answer in given:
        if invalid := answers.defect(answer) if answer else "the answer is empty":
            return Comparison(Proof.COMPARED, wrong=f"for {wave['name']}, {invalid}", expected=expected)
    off = [(name, answer) for name, answer in given if answers.disagreement(expected.answers[name], answer)]
    if len(off) <= len(given) // _ONE_OUTLIER_IN and usually_off.isdisjoint(name for name, _ in off):
        return None
    wrong = f"for {wave['name']}, {answers.disagreement(expected.answers[off[0][0]], off[0][1])}"
    return Comparison(Proof.COMPARED, wrong=wrong, expected=expected, answered=Reference(expected.weights, dict(off)))


def _waves(seen: Observed) -> list[Wave]:
    return seen.probe["waves"] if seen.probe else []


def _answer(reply: Reply) -> Answer:
    return msgspec.convert(reply["steps"], list[answers.Step])
