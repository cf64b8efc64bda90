"""Checks an engine's answers to the hook's test requests (the probe) against those of a cold start.

Two healthy starts may differ a little, since each autotunes its kernels and batches its requests in its own way.
"""

import math
from typing import Annotated

from msgspec import Meta, Struct

# In nats. Rounding differences stay far below it; a wrong kernel lands far above it.
TOLERANCE = 0.75
_TIE = 0.2
# An OpenAI-compatible server reports minus infinity as this number.
_CLAMPED = -9999.0
# Two embeddings may be this share of their length apart, plus a margin for a score near zero.
_VECTOR_TOLERANCE = 0.1
_VECTOR_MARGIN = 0.02

_Token = Annotated[str, Meta(max_length=200)]


class Step(Struct, frozen=True, omit_defaults=True):
    """One greedy token with the likeliest tokens' log-probabilities, or an embedding. None is a non-finite value."""

    token: _Token
    top: Annotated[dict[_Token, float | None], Meta(max_length=32)]
    # An embedding, folded into a few numbers in a way that keeps distances.
    vector: Annotated[list[float | None], Meta(max_length=32)] = []


Answer = Annotated[list[Step], Meta(max_length=32)]


class Reference(Struct, frozen=True):
    """What an engine answered with one set of weights. It has no answers if that engine's do not repeat."""

    # A digest of the weights. Empty if they are unknown.
    weights: Annotated[str, Meta(max_length=300)]
    # By a digest of the question.
    answers: Annotated[dict[_Token, Answer], Meta(max_length=32)]
    # Whether it replaced the answers of another cold start with the same weights, which were different.
    is_second: bool = False


def defect(answer: Answer) -> str:
    """Why the answer is invalid on its own, or an empty string."""
    for position, step in enumerate(answer):
        if step.vector:
            if not all(map(_is_finite, step.vector)):
                return "the embedding is not finite"
        elif (
            (chosen := step.top.get(step.token)) is None
            or chosen <= _CLAMPED
            or not all(map(_is_finite, step.top.values()))
        ):
            return f"the log-probabilities of token {position} are not finite"
    return ""


def disagreement(reference: Answer, answer: Answer) -> str:
    """How a valid answer differs from a cold start's beyond the tolerance, or an empty string."""
    if reference and not answer:
        return "the answer is empty"
    for position, (theirs, ours) in enumerate(zip(reference, answer, strict=False)):
        if theirs.vector or ours.vector:
            return "" if _are_close(theirs.vector, ours.vector) else "the embedding differs from a cold start's"
        for token in {theirs.token, ours.token}:
            gap = abs(_logprob(theirs, token) - _logprob(ours, token))
            if gap > TOLERANCE:
                return f"token {position} differs from a cold start's by {gap:.2f} in log-probability"
        if _ranks_far_lower(theirs, ours.token) and _ranks_far_lower(ours, theirs.token):
            return f"token {position} differs from a cold start's, and neither lists the other's as likely"
        if theirs.token != ours.token:
            break  # A near tie. From here on the two continue different texts.
    return ""


def differ(first: Reference, second: Reference) -> bool:
    """Whether they disagree on any question that both have answered."""
    return any(
        disagreement(first.answers[name], second.answers[name]) for name in first.answers.keys() & second.answers
    )


def _are_close(theirs: list[float | None], ours: list[float | None]) -> bool:
    first, second = ([value or 0.0 for value in vector] for vector in (theirs, ours))
    allowed = _VECTOR_TOLERANCE * math.hypot(*first) + _VECTOR_MARGIN
    return len(first) == len(second) and math.dist(first, second) <= allowed


def _ranks_far_lower(step: Step, token: str) -> bool:
    """Whether the token is unlisted and no near tie. A flat distribution could put it within the tolerance."""
    return token not in step.top and _logprob(step, step.token) - _logprob(step, token) > _TIE


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _logprob(step: Step, token: str) -> float:
    """The token's log-probability or, if it is not listed, an upper bound for it."""
    listed = {name: value for name, value in step.top.items() if value is not None}
    return listed.get(token, min(listed.values(), default=_CLAMPED))
