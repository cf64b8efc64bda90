"""Removes the free text that the previous release stored, and that its agents still send. Pure functions."""

import json
import re
from collections import defaultdict

from msgspec.structs import replace

from warmstart.model import keys
from warmstart.model.diagnoses import advice_for, diagnose
from warmstart.model.keys import FactorName, Factors
from warmstart.model.records import Evidence, EvidenceKind, Record, Usage
from warmstart.model.reports import StartSummary

_HARMLESS = re.compile(r"|true|false|null|-?\d+(\.\d+)?(e[-+]?\d+)?|sha256:([0-9a-f]{16}){1,2}")
# In a setting that the engine does not declare, a long number may be a secret.
_SHORT = re.compile(r"|true|false|null|-?[\d.]{1,5}|sha256:([0-9a-f]{16}){1,2}")
_MODEL_NAME = re.compile(r"[\w ./+~-]+")
_MODELS = (FactorName.ENGINE_MODEL, FactorName.MODEL)
# The field in which a group's failure held its error's text. It is no longer read, so any rewrite drops it.
OLD_FAILURE_FIELD = b'"error":'


def storable(factors: Factors) -> Factors:
    """The factors as they may be stored and shown. Only those without FactorName.FORMAT change."""
    if FactorName.FORMAT in factors:
        return factors
    kept: Factors = {}
    folded: dict[str, Factors] = defaultdict(dict)
    is_declared = FactorName.ENGINE_MODEL in factors
    for name, value in factors.items():
        if not name.startswith(("config.", "env.")):
            kept[name] = value
        elif (declared := _declared_part(name, is_declared=is_declared)) != name:
            folded[declared][name] = value
        else:
            harmless = _HARMLESS if is_declared and name.startswith("config.") else _SHORT
            is_clear = harmless.fullmatch(value) or (name in _MODELS and _MODEL_NAME.fullmatch(value))
            kept[name] = value if is_clear else keys.digest(value)
    return kept | {name: keys.digest(json.dumps(parts, sort_keys=True)) for name, parts in folded.items()}


def _declared_part(name: str, *, is_declared: bool) -> str:
    """The name up to where it may come from an open mapping."""
    parts = name.split(".")
    is_section = (
        is_declared and parts[0] == "config" and parts[1].endswith("_config") and parts[1] != "additional_config"
    )
    return ".".join(parts[: 3 if is_section else 2]) if parts[1].isidentifier() else f"{parts[0]}.(others)"


def erased_record(record: Record) -> Record:
    factors, evidence = storable(record.factors), [_erased_evidence(each) for each in record.evidence]
    is_same = factors == record.factors and evidence == record.evidence
    return record if is_same else replace(record, factors=factors, evidence=evidence)


def erased_usage(usage: Usage) -> Usage:
    return replace(usage, starts=[each if each.worded else _erased_start(each) for each in usage.starts])


def _erased_evidence(evidence: Evidence) -> Evidence:
    """Removes quoted text from an event.

    Only a strike and a validation ever quoted a pod. Each begins with warmstart's own words, which stay.
    """
    if not evidence.worded and evidence.what is EvidenceKind.STRIKE:
        detail = f"{evidence.detail.partition(':')[0]}\n{diagnose(evidence.detail)}".rstrip()
        return replace(evidence, detail=detail, worded=True)
    if not evidence.worded and evidence.what is EvidenceKind.VALIDATED and ", since " in evidence.detail:
        return replace(evidence, detail=evidence.detail.partition(", since ")[0], worded=True)
    return evidence


def _erased_start(start: StartSummary) -> StartSummary:
    message = f"{start.reason.sentence()} {advice_for(diagnose(start.message))}".rstrip()
    return replace(start, message=message, differences=[], worded=True)
