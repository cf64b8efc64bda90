import re
import textwrap

import click
from msgspec import Struct

from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.model.keys import Difference
from warmstart.model.messages import Timings
from warmstart.reasons import Outcome
from warmstart.registry.catalog import EntryView
from warmstart_cli.output import json_option, print_json, print_phases, say, where_the_error_is
from warmstart_cli.targets.base import Target, pick
from warmstart_cli.targets.options import with_target

# What to do about a differing factor, by the first part of its name.
_REMEDIES = {
    "config": "Use the same engine settings to share a cache, or `warmstart prewarm` the new ones before a rollout.",
    "env": "Give these variables the same values. One that cannot affect compiled code can go in `ignoreFactors`.",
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

_KINDS = dict.fromkeys(("deploy", "deployment", "deployments", "deployment.apps"), "Deployment")
_KINDS |= dict.fromkeys(("sts", "statefulset", "statefulsets", "statefulset.apps"), "StatefulSet")


class Explanation(Struct, frozen=True):
    """Why a start went as it did, and what to do about it."""

    subject: str
    key: str
    message: str
    differences: list[Difference]
    remedies: list[str]
    outcome: str = ""
    reason: str = ""
    timings: Timings | None = None
    cold: Timings | None = None
    # Where it failed: the exception's class and frames.
    trace: str = ""


@click.command()
@click.argument("subject", metavar="POD|deploy/NAME|sts/NAME|KEY")
@click.argument("other", metavar="[KEY]", required=False)
@with_target()
@json_option
def explain(target: Target, subject: str, other: str | None, as_json: bool) -> None:
    """Say why a start missed, or how two keys differ.

    Each line has a factor, its value in the most similar entry (or in the second KEY), and its value here.
    For a workload, its newest pod is explained.
    """
    kind, _, name = subject.rpartition("/")
    if kind in _KINDS:
        subject = target.newest_pod(f"{_KINDS[kind]}/{name}")
    found = _explain(target, subject.removeprefix("pod/"), other)
    if as_json:
        print_json(found)
        return
    say(f"{found.subject}: {found.outcome} ({found.reason})" if found.outcome else found.subject)
    say(found.message)
    if found.trace:
        say(textwrap.indent(found.trace.rstrip(), "  "))
    for difference in found.differences:
        say(f"  {difference}")
    for remedy in found.remedies:
        say(remedy)
    print_phases(found.timings, found.cold)


def _explain(target: Target, subject: str, other: str | None) -> Explanation:
    is_key = re.fullmatch(r"[0-9a-f]{4,64}", subject) and target.entries(subject)
    may_be_pod = not is_key and re.fullmatch(r"[\w.-]+", subject)
    if may_be_pod and (standing := target.standing_of(subject)):
        return Explanation(subject, "", standing.message, [], [], standing.outcome, standing.reason)
    started = target.start_of(subject) if may_be_pod else None
    if started and not other:
        key, start = started
        remedies = _remedies(start.differences)
        remedies += [where_the_error_is(subject)] if start.outcome is Outcome.FAILED else []
        return Explanation(
            subject,
            key,
            start.message,
            start.differences,
            remedies,
            start.outcome,
            start.reason,
            start.timings,
            start.cold,
            start.trace,
        )
    entries = target.entries()
    if not started and not any(entry.key.startswith(subject) for entry in entries):
        raise WarmstartError(f"{subject!r} is neither a pod nor an entry's key; for a pod, give its namespace with -n")
    ours = pick(entries, started[0] if started else subject)
    # An untrusted entry has no factors to compare.
    alike = [entry for entry in entries if entry.key != ours.key and entry.kind == ours.kind and entry.factors]
    return _compare(ours, [pick(entries, other)] if other else alike)


def _compare(ours: EntryView, others: list[EntryView]) -> Explanation:
    short = ours.key[: keys.SHORT]
    found = keys.nearest(ours.factors, {entry.key: entry.factors for entry in others})
    if found is None:
        return Explanation(short, ours.key, "There is no other entry to compare it with.", [], [])
    message = f"It differs from {found[0][: keys.SHORT]} in {len(found[1])} of its factors."
    return Explanation(short, ours.key, message, found[1], _remedies(found[1]))


def _remedies(differences: list[Difference]) -> list[str]:
    kinds = {difference.factor.partition(".")[0] for difference in differences}
    remedies = [remedy for kind, remedy in _REMEDIES.items() if kind in kinds]
    if packages := list(keys.code({difference.factor: "" for difference in differences})):
        named = ", ".join(packages[:_PACKAGES_NAMED]) + (" and more" if packages[_PACKAGES_NAMED:] else "")
        remedies.append(_CODE_REMEDY.format(named))
    return remedies
