import re
import textwrap
import time

import click
from msgspec.structs import asdict

from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.reasons import Outcome
from warmstart_cli.explanations import Explanation, of_pod, of_subject, remedies_for, since_removed, with_key
from warmstart_cli.output import (
    duration,
    json_option,
    moment,
    print_json,
    print_phases,
    print_table,
    say,
    where_the_error_is,
)
from warmstart_cli.selection import workload_named
from warmstart_cli.targets.base import PodState, Target
from warmstart_cli.targets.options import with_target

_NO_START = {"outcome": "", "reason": "", "timings": None, "cold": None, "trace": ""}
_WATCH_SECONDS = 2
# A phase that has lasted this long may be the cause of a slow rollout.
_LONG_SECONDS = 300


@click.command()
@click.argument("subject", metavar="POD|deploy/NAME|sts/NAME|lws/NAME|KEY")
@click.argument("other", metavar="[KEY]", required=False)
@click.option("-w", "--watch", is_flag=True, help="For a workload: then print each change, until Ctrl+C.")
@with_target()
@json_option
def explain(target: Target, subject: str, other: str | None, watch: bool, as_json: bool) -> None:
    """Say why a start missed, or how two keys differ.

    Each line has a factor, its value in the most similar entry (or in the second KEY), and its value here.
    For a workload it lists each pod, and explains the one that matters most.
    """
    workload = workload_named(subject)
    if watch and (as_json or not workload):
        raise click.UsageError("--watch is for a workload, such as deploy/NAME, and prints text")
    states = target.states_of(workload) if workload else []
    if workload and not (states or watch):
        raise WarmstartError(f"{workload} has no pods here; give its namespace with -n")
    if states:
        alike = {_what_it_loaded(each): each for each in states}
        removed = {what: since_removed(target, pod) for what, pod in alike.items()}
        found = [of_pod(each, removed[_what_it_loaded(each)]) for each in states]
        chosen = max(reversed(range(len(states))), key=lambda at: _weight(states[at], found[at]))
        if not as_json:
            print_table(("POD", "STATE", "FOR", "PUBLISH"), [(each.name, *_columns(each)) for each in states])
            say()
        _print(with_key(target, found[chosen], other), states, as_json=as_json)
    elif not workload:
        _print(of_subject(target, subject.removeprefix("pod/"), other), [], as_json=as_json)
    if watch:
        _follow(target, workload, states)


def _what_it_loaded(pod: PodState) -> object:
    return pod.start and (pod.namespace, pod.start.outcome, pod.start.generation, pod.start.lender)


def _columns(pod: PodState) -> tuple[str, str, str]:
    outcome = f"{pod.start.outcome} ({pod.start.reason})" if pod.start else ""
    state = ", then ".join(filter(None, (outcome, pod.phase)))
    return state, duration(pod.since), pod.published.result if pod.published else ""


def _weight(pod: PodState, found: Explanation) -> tuple[bool, ...]:
    """Orders a workload's pods by how much they need a person."""
    outcome = pod.start and pod.start.outcome
    is_slow = not outcome and time.time() > pod.since + _LONG_SECONDS
    has_compiled = outcome in (Outcome.MISS, Outcome.UNUSED, Outcome.PARTIAL)
    worst = outcome is Outcome.FAILED, bool(found.warnings), is_slow, outcome is Outcome.SKIPPED
    return *worst, has_compiled and bool(found.differences), has_compiled, bool(outcome)


def _follow(target: Target, workload: str, states: list[PodState]) -> None:
    shown = {each.name: _columns(each)[::2] for each in states}
    while True:
        time.sleep(_WATCH_SECONDS)
        current = {each.name: _columns(each)[::2] for each in target.states_of(workload)}
        for name in (name for name in shown | current if shown.get(name) != current.get(name)):
            state, published = current.get(name, ("gone", ""))
            say(f"{moment(time.time())}  {name}  {state}{f', publish: {published}' * bool(published)}")
        shown = current


def _print(found: Explanation, states: list[PodState], *, as_json: bool) -> None:
    start, remedies = found.start, remedies_for(found.differences)
    remedies += [where_the_error_is(found.subject)] if start and start.outcome is Outcome.FAILED else []
    if as_json:
        fields = {name: getattr(start, name, default) for name, default in _NO_START.items()}
        own = {name: each for name, each in asdict(found).items() if name != "start"}
        print_json({**own, **fields, "remedies": remedies, "pods": states})
        return
    say(f"{found.subject}: {start.outcome} ({start.reason})" if start else found.subject)
    listed = re.escape(f" in {keys.summarize(found.differences[:4])}") + r"(, and \d+ more)?"
    for line in (*found.warnings, re.sub(listed, "", found.message) if found.differences else found.message):
        say(line)
    if start and start.trace:
        say(textwrap.indent(start.trace.rstrip(), "  "))
    for line in (*(f"  {difference}" for difference in found.differences), *remedies):
        say(line)
    if start:
        print_phases(start.timings, start.cold)
