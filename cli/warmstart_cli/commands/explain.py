import re
import textwrap

import click
from msgspec import Struct
from msgspec.structs import asdict

from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.model.keys import Difference
from warmstart.model.reports import StartSummary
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
_NO_START = {"outcome": "", "reason": "", "timings": None, "cold": None, "trace": ""}

_KINDS = dict.fromkeys(("deploy", "deployment", "deployments", "deployment.apps"), "Deployment")
_KINDS |= dict.fromkeys(("sts", "statefulset", "statefulsets", "statefulset.apps"), "StatefulSet")


class Explanation(Struct, frozen=True):
    """A start, or else what can be said of a pod or a key."""

    subject: str
    message: str
    key: str = ""
    differences: list[Difference] = []
    start: StartSummary | None = None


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
    start, remedies = found.start, _remedies(found.differences)
    remedies += [where_the_error_is(found.subject)] if start and start.outcome is Outcome.FAILED else []
    if as_json:
        fields = {name: getattr(start, name, default) for name, default in _NO_START.items()}
        print_json(
            {**{name: each for name, each in asdict(found).items() if name != "start"}, **fields, "remedies": remedies}
        )
        return
    say(f"{found.subject}: {start.outcome} ({start.reason})" if start else found.subject)
    say(found.message)
    if start and start.trace:
        say(textwrap.indent(start.trace.rstrip(), "  "))
    for line in (*(f"  {difference}" for difference in found.differences), *remedies):
        say(line)
    if start:
        print_phases(start.timings, start.cold)


def _explain(target: Target, subject: str, other: str | None) -> Explanation:
    is_key = re.fullmatch(r"[0-9a-f]{4,64}", subject) and target.entries(subject)
    may_be_pod = not is_key and re.fullmatch(r"[\w.-]+", subject)
    started = (target.pending_status_of(subject) or target.start_of(subject)) if may_be_pod else None
    if isinstance(started, str):
        return Explanation(subject, started)
    if started and not (other and started.key):
        return Explanation(subject, started.message, started.key, started.differences, started)
    entries = target.entries()
    if not started and not any(entry.key.startswith(subject) for entry in entries):
        raise WarmstartError(f"{subject!r} is neither a pod nor an entry's key; for a pod, give its namespace with -n")
    ours = pick(entries, started.key if started else subject)
    # An untrusted entry has no factors to compare.
    alike = [entry for entry in entries if entry.key != ours.key and entry.kind == ours.kind and entry.factors]
    return _compare(ours, [pick(entries, other)] if other else alike)


def _compare(ours: EntryView, others: list[EntryView]) -> Explanation:
    short = ours.key[: keys.SHORT]
    found = keys.nearest(ours.factors, {entry.key: entry.factors for entry in others})
    if found is None:
        return Explanation(short, "There is no other entry to compare it with.", ours.key)
    message = f"It differs from {found[0][: keys.SHORT]} in {len(found[1])} of its factors."
    return Explanation(short, message, ours.key, found[1])


def _remedies(differences: list[Difference]) -> list[str]:
    kinds = {difference.factor.partition(".")[0] for difference in differences}
    remedies = [remedy for kind, remedy in _REMEDIES.items() if kind in kinds]
    if packages := list(keys.code({difference.factor: "" for difference in differences})):
        named = ", ".join(packages[:_PACKAGES_NAMED]) + (" and more" if packages[_PACKAGES_NAMED:] else "")
        remedies.append(_CODE_REMEDY.format(named))
    return remedies
