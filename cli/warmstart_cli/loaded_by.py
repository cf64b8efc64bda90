"""Finds the running pods that hold an entry's kernels, and says how to restart them."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

from warmstart.model import keys
from warmstart.model.reports import StartSummary
from warmstart.reasons import Outcome
from warmstart.registry.catalog import EntrySummary
from warmstart.registry.paths import SHARED_SCOPE
from warmstart_cli.output import print_table, say

_RESTARTED_BY_ROLLOUT = ("Deployment", "StatefulSet", "DaemonSet")
_LOADED = (Outcome.HIT, Outcome.TRIAL, Outcome.PARTIAL, Outcome.UNUSED)


class RunningPod(Struct, frozen=True):
    """A pod, with its latest start."""

    namespace: str
    name: str
    workload: str
    start: StartSummary


class Holder(Struct, frozen=True):
    """A pod that has an entry's kernels."""

    namespace: str
    pod: str
    workload: str
    # `loaded`, `borrowed`, or `loaded a borrower`.
    how: str
    restart: str


def holders(chosen: Sequence[EntrySummary], others: Sequence[EntrySummary], pods: Sequence[RunningPod]) -> list[Holder]:
    """`others` are all entries that may have borrowed from the chosen ones."""
    lenders = {(entry.namespace, entry.key[: keys.SHORT]) for entry in chosen}
    generations = {
        (entry.namespace, generation): "loaded a borrower"
        for entry in others
        for generation, theirs in entry.lenders.items()
        if any((entry.namespace, each) in lenders for each in theirs)
    }
    lenders |= {
        (each.namespace, each.key[: keys.SHORT])
        for each in others
        if any((each.namespace, id) in generations for id in each.lenders)
    }
    generations |= {(entry.namespace, generation): "loaded" for entry in chosen for generation in entry.lenders}

    def how(pod: RunningPod) -> str:
        start = pod.start
        for scope in (start.source or pod.namespace, SHARED_SCOPE):
            if start.outcome in _LOADED and (scope, start.generation) in generations:
                return generations[scope, start.generation]
            if start.outcome is Outcome.MISS and (scope, start.lender[: keys.SHORT]) in lenders:
                return "borrowed"
        return ""

    return [Holder(pod.namespace, pod.name, pod.workload, way, _restart(pod)) for pod in pods if (way := how(pod))]


def print_holders(found: Sequence[Holder]) -> None:
    if found:
        say("\nRunning pods that have these kernels")
        print_table(("NAMESPACE", "POD", "HOW"), [(each.namespace, each.pod, each.how) for each in found])
        say("\nTo restart them:")
        for command in dict.fromkeys(each.restart for each in found):
            say(f"  {command}")


def _restart(pod: RunningPod) -> str:
    kind, _, name = pod.workload.partition("/")
    what = (
        ["rollout", "restart", f"{kind.lower()}/{name}"]
        if kind in _RESTARTED_BY_ROLLOUT
        else ["delete", "pod", pod.name]
    )
    return shlex.join(["kubectl", "-n", pod.namespace, *what])
