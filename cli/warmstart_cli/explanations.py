"""Says why a start went as it did, or how two keys differ."""

import re

from msgspec import Struct

from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.model.keys import Difference
from warmstart.model.records import EvidenceKind, State
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome, Publication
from warmstart.registry.catalog import EntryView
from warmstart_cli.output import (
    moment,
)
from warmstart_cli.selection import Selection, name_of
from warmstart_cli.targets.base import PodState, Target

# What to do about a differing factor, by the first part of its name.
_REMEDIES = {
    "config": "Use the same engine settings to share a cache, or `warmstart prewarm` the new ones before a rollout.",
    "env": "If that was not meant, set these variables alike. One that shapes no code can go in `ignoreFactors`.",
    "build": "Each build has its own cache. Pin the image by digest, and `warmstart prewarm` before an upgrade.",
    "hardware": "Each kind of hardware has its own cache. Pin the workload to one with a node selector.",
    "role": "Each role has its own cache, by design.",
    "place": "Each pod of a multi-node server has its own cache, and so has each --workdir.",
}
_CODE_REMEDY = (
    "The engine loads other code: {} was added, removed or changed. Use the same image and mounts to share a cache, "
    "or `warmstart prewarm` the new ones before a rollout."
)
_PACKAGES_NAMED = 8

_PUBLISHED = (Publication.PUBLISHED, Publication.EXISTS, Publication.LEASE_HELD, Publication.READ_ONLY)
_REMOVED = (EvidenceKind.QUARANTINED, EvidenceKind.DISCARDED)


class Explanation(Struct, frozen=True):
    """A start, or else what can be said of a pod or a key."""

    subject: str
    message: str
    key: str = ""
    differences: list[Difference] = []
    start: StartSummary | None = None
    # What has happened since: a failed publish, or a quarantine.
    warnings: list[str] = []


def of_pod(pod: PodState, removed: str) -> Explanation:
    if (start := pod.start) is None:
        return Explanation(pod.name, pod.detail)
    warnings = [removed] if removed else []
    if (published := pod.published) and published.result not in _PUBLISHED:
        cause = published.detail.rstrip(".") or published.result
        warnings.append(f"Its cache was not published, so the next pod compiles too: {cause}.")
    return Explanation(pod.name, start.message, start.key, start.differences, start, warnings)


def since_removed(target: Target, pod: PodState) -> str:
    """Says that the cache which a pod loaded or borrowed from has been taken out of use, if it has."""
    if not (start := pod.start) or start.outcome in (Outcome.FAILED, Outcome.SKIPPED):
        return ""
    has_loaded = bool(start.generation) and start.outcome is not Outcome.MISS
    if not ((has_loaded or start.lender) and (entry := target.entry_loaded(pod.namespace, start))):
        return ""
    own = (start.generation, "") if entry.state == State.QUARANTINED else (start.generation,)
    removals = [each for each in entry.evidence if each.what in _REMOVED]
    if not (ends := [each for each in removals if (each.generation in own if has_loaded else each.at > start.at)]):
        return ""
    what = f"{ends[-1].by} {ends[-1].what} at {moment(ends[-1].at)}"
    return f"It runs kernels of {name_of(entry)}, which {what}. Restart the pod."


def of_subject(target: Target, subject: str, other: str | None) -> Explanation:
    is_key = re.fullmatch(r"[0-9a-f]{4,64}", subject) and target.summaries(subject)
    if not is_key and re.fullmatch(r"[\w.-]+", subject):
        if pod := target.state_of(subject):
            return with_key(target, of_pod(pod, since_removed(target, pod)), other)
        if start := target.start_of(subject):
            return with_key(target, Explanation(subject, start.message, start.key, start.differences, start), other)
    if not (is_key or target.summaries(subject)):
        raise WarmstartError(f"{subject!r} is neither a pod nor an entry's key; for a pod, give its namespace with -n")
    ours = _entry(target, subject)
    if other:
        return _compare(ours, [_entry(target, other)])
    # An untrusted entry has no factors to compare.
    return _compare(
        ours, [each for each in target.entries() if each.key != ours.key and each.kind == ours.kind and each.factors]
    )


def with_key(target: Target, found: Explanation, other: str | None) -> Explanation:
    return _compare(_entry(target, found.key), [_entry(target, other)]) if other and found.key else found


def _entry(target: Target, prefix: str) -> EntryView:
    """One key has the same factors in every namespace."""
    return max(Selection((prefix,)).of(target.entries(prefix)), key=lambda entry: len(entry.factors))


def _compare(ours: EntryView, others: list[EntryView]) -> Explanation:
    short = ours.key[: keys.SHORT]
    found = keys.nearest(ours.factors, {entry.key: entry.factors for entry in others})
    if found is None:
        return Explanation(short, "There is no other entry to compare it with.", ours.key)
    message = f"It differs from {found[0][: keys.SHORT]} in {len(found[1])} of its factors."
    return Explanation(short, message, ours.key, found[1])


def remedies_for(differences: list[Difference]) -> list[str]:
    kinds = {difference.factor.partition(".")[0] for difference in differences}
    remedies = [remedy for kind, remedy in _REMEDIES.items() if kind in kinds]
    if packages := list(keys.code({difference.factor: "" for difference in differences})):
        named = ", ".join(packages[:_PACKAGES_NAMED]) + (" and more" if packages[_PACKAGES_NAMED:] else "")
        remedies.append(_CODE_REMEDY.format(named))
    return remedies
