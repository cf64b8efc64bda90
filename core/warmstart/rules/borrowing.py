"""Which entry lends its kernels to a new key, as pure functions."""

from collections.abc import Mapping

from warmstart.model import keys
from warmstart.model.records import Record, Usage
from warmstart.reasons import Outcome

# Where unused kernels cannot be told from used ones, each borrowing adds to a cache. This bounds that.
MOST_BLIND_BORROWINGS = 3


def may_borrow(usage: Usage) -> bool:
    """A failure counts against the borrowing, and never against the lender."""
    return not any(start.outcome is Outcome.FAILED for start in usage.starts)


def lender(factors: keys.Factors, records: Mapping[str, Record]) -> str | None:
    """The key of the nearest validated entry whose compilers had the same inputs."""
    wanted = keys.compiler_inputs(factors)
    able = {
        key: record.factors
        for key, record in records.items()
        if record.validated
        and not (record.held or record.validated.strikes)
        and record.validated.build.blind_borrowings < MOST_BLIND_BORROWINGS
        and keys.compiler_inputs(record.factors) == wanted
    }
    found = keys.nearest(factors, able)
    return found[0] if found else None
