"""Checks the engine's answer to the hook's test request (the probe).

Two healthy starts may differ a little, since each autotunes its kernels.
"""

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
    """Why the answer is invalid on its own, or an empty string."""
    if not answer:
        return "the answer is empty"
    for position, step in enumerate(answer):
        chosen = step.top.get(step.token)
        if chosen is None or chosen <= _CLAMPED or not all(map(_is_finite, step.top.values())):
            return f"the log-probabilities of token {position} are not finite"
    return ""


def disagreement(reference: Answer, answer: Answer) -> str:
    """How a valid answer differs from the publisher's beyond the tolerance, or an empty string."""
    for position, (theirs, ours) in enumerate(zip(reference, answer, strict=False)):
        for token in {theirs.token, ours.token}:
            gap = abs(_logprob(theirs, token) - _logprob(ours, token))
            if gap > TOLERANCE:
                return f"token {position} differs from the publisher's by {gap:.2f} in log-probability"
        if _ranks_far_lower(theirs, ours.token) and _ranks_far_lower(ours, theirs.token):
            return f"token {position} differs from the publisher's, and neither lists the other's as likely"
        if theirs.token != ours.token:
            break  # A near tie. From here on the two continue different texts.
    return ""


def _ranks_far_lower(step: Step, token: str) -> bool:
    """Whether the token is unlisted and no near tie. A flat distribution could put it within the tolerance."""
    return token not in step.top and _logprob(step, step.token) - _logprob(step, token) > _TIE


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _logprob(step: Step, token: str) -> float:
    """The token's log-probability or, if it is not listed, an upper bound for it."""
    listed = {name: value for name, value in step.top.items() if value is not None}
    return listed.get(token, min(listed.values(), default=_CLAMPED))
