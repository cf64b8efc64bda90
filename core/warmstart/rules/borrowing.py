"""Which entries lend their kernels to a new key, and when a borrower leaves use with its lender. Pure functions."""

from collections.abc import Mapping

from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.messages import MAX_LENDERS
from warmstart.model.records import EvidenceKind, Generation, Record, Usage
from warmstart.reasons import Outcome
from warmstart.rules import lifecycle
from warmstart.rules.blame import DAY, strikes_that_count

_MOST_LOANS = 3
_RECALLED = "it holds kernels of "


def may_borrow(usage: Usage) -> bool:
    """Whether this is the key's first start. If a borrower fails or publishes nothing, the next must be truly cold."""
    return all(start.outcome is Outcome.SKIPPED for start in usage.starts)


def lenders(factors: keys.Factors, records: Mapping[str, Record], now: float) -> list[tuple[str, Generation]]:
    """The nearest validated entries of the same model whose compilers had the same inputs, best first."""
    inputs, model, code = keys.compiler_inputs(factors), keys.Subject.of(factors).model, keys.code(factors)
    able = [
        (key, generation)
        for key, record in records.items()
        if (generation := record.validated)
        and keys.Subject.of(record.factors).model == model
        and lifecycle.is_in_use(record, now)
        and not strikes_that_count(record, generation.id, [], now)
        and len(lineage(key, generation, now)) <= MAX_LENDERS
        and not withdrawn_lender(generation, records)
        and keys.compiler_inputs(record.factors) == inputs
        and all(code.get(name, value) == value for name, value in keys.code(record.factors).items())
    ]
    able.sort(key=lambda pair: (keys.distance(records[pair[0]].factors, factors), pair[0]))
    return able[:_MOST_LOANS]


def lineage(key: str, generation: Generation, now: float) -> dict[str, float]:
    """The `lenders` of a generation that borrows from this one now."""
    return {key: now, **generation.build.lenders}


def withdrawn_lender(generation: Generation, records: Mapping[str, Record]) -> str:
    """The key of a lender whose kernels have left use since this generation got them, or an empty string.

    One that has no record has expired, or was not imported with its borrower.
    """
    for key, lent_at in generation.build.lenders.items():
        if (lender := records.get(key)) and (lender.held or lent_at <= lender.withdrawn_at):
            return key
    return ""


def recent_lender(loans: Mapping[str, float], now: float) -> str:
    """The key that a pod has borrowed from, if retention cannot have removed its record since. Otherwise empty."""
    key = max(loans, key=loans.__getitem__)
    return key if now < loans[key] + DAY else ""


def lenders_by_generation(record: Record) -> dict[str, list[str]]:
    """Returns the short keys of the lenders of each generation that the record has or had, as far as it still tells."""
    found: dict[str, list[str]] = {each.generation: [] for each in record.evidence if each.generation}
    for each in (each for each in record.evidence if each.detail.startswith(_RECALLED)):
        found[each.generation] = [each.detail.removeprefix(_RECALLED)[: keys.SHORT]]
    return found | {each.id: [key[: keys.SHORT] for key in each.build.lenders] for each in record.live()}


def recall(record: Record, records: Mapping[str, Record], now: float) -> Record:
    """Removes the record's generations that hold a withdrawn lender's kernels. That counts as no quarantine."""
    for generation in record.live():
        if lender := withdrawn_lender(generation, records):
            record = replace(record, withdrawn_at=now) if generation is record.validated else record
            why = f"{_RECALLED}{lender[: keys.SHORT]}, which were taken out of use"
            record = lifecycle.discard(record, generation.id, EvidenceKind.DISCARDED, "warmstart", why, now)
    return record
