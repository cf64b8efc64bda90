"""Judges a probe's answer. Two healthy starts may differ a little, since kernels are tuned anew."""

import math
from typing import Annotated

from msgspec import Meta, Struct

# In nats. Rounding differences stay far below it; a wrong kernel lands far above it.
TOLERANCE = 0.75
_TIE = 0.2
# vLLM's API reports minus infinity as this number.
_CLAMPED = -9999.0


class Step(Struct, frozen=True):
    """One greedy token, with the log-probabilities of the likeliest tokens. None stands for a non-finite value."""

    token: Annotated[str, Meta(max_length=200)]
    top: Annotated[dict[Annotated[str, Meta(max_length=200)], float | None], Meta(max_length=32)]


Answer = Annotated[list[Step], Meta(max_length=32)]


def defect(answer: Answer) -> str:
    """What is wrong with the answer by itself, or nothing."""
    if not answer:
        return "the answer is empty"
    for position, step in enumerate(answer):
        chosen = step.top.get(step.token)
        if chosen is None or chosen <= _CLAMPED or not all(map(_is_finite, step.top.values())):
            return f"the log-probabilities of token {position} are not finite"
    return ""


def disagreement(reference: Answer, answer: Answer) -> str:
    """How a sound answer departs from the publisher's, or nothing."""
    for position, (theirs, ours) in enumerate(zip(reference, answer, strict=False)):
        for token in {theirs.token, ours.token}:
            gap = abs(_logprob(theirs, token) - _logprob(ours, token))
            if gap > TOLERANCE:
                return f"token {position} differs from the publisher's by {gap:.2f} in log-probability"
        if _passes_over(theirs, ours.token) and _passes_over(ours, theirs.token):
            return f"token {position} differs from the publisher's, and neither lists the other's as likely"
        if theirs.token != ours.token:
            break  # A near tie. From here on the two continue different texts.
    return ""


def _passes_over(step: Step, token: str) -> bool:
    """Where no token stands out, even an unlisted one may lie within the tolerance. It is no near tie, though."""
    return token not in step.top and _logprob(step, step.token) - _logprob(step, token) > _TIE


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _logprob(step: Step, token: str) -> float:
    """The token's log-probability or, if it is not listed, the most that it can be."""
    listed = {name: value for name, value in step.top.items() if value is not None}
    return listed.get(token, min(listed.values(), default=_CLAMPED))
