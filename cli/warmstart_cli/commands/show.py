import textwrap

import click
import msgspec
from rich.filesize import decimal

from warmstart.model.diagnoses import advice_for
from warmstart.reasons import Outcome
from warmstart.registry.catalog import EntryView
from warmstart_cli import loaded_by
from warmstart_cli.output import json_option, moment, print_json, print_phases, print_table, say, where_the_error_is
from warmstart_cli.selection import pick
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target


@click.command()
@click.argument("key")
@click.option("--factors", is_flag=True, help="Also print every factor of the key.")
@with_target()
@json_option
def show(target: Target, key: str, factors: bool, as_json: bool) -> None:
    """Show an entry's history: who published, validated and used it."""
    entry = pick(target.entries(key), key)
    pods = target.running_pods()
    holders = loaded_by.holders([entry], target.summaries() if pods else [], pods)
    if as_json:
        print_json({**msgspec.to_builtins(entry), "pods": holders})
        return
    _summary(entry)
    say("\nHistory")
    for event in entry.evidence:
        say(f"  {moment(event.at)}  {event.what} by {event.by} {event.generation}".rstrip())
        for text in filter(None, (event.detail, advice_for(event.detail))):
            say(textwrap.indent(text.rstrip(), "      "))
    say("\nLatest starts")
    print_table(
        ("TIME", "POD", "OUTCOME", "REASON"), [(moment(s.at), s.pod, s.outcome, s.reason) for s in entry.starts]
    )
    if failed := next((start for start in reversed(entry.starts) if start.outcome is Outcome.FAILED), None):
        say(f"\nLatest failure, in {failed.pod}")
        for text in filter(None, (failed.message, failed.trace, where_the_error_is(failed.pod))):
            say(textwrap.indent(text.rstrip(), "  "))
    if latest := next((start for start in reversed(entry.starts) if start.timings), None):
        print_phases(latest.timings, latest.cold, latest.pod)
    loaded_by.print_holders(holders)
    if factors:
        say()
        print_table(("FACTOR", "VALUE"), sorted(entry.factors.items()))


def _summary(entry: EntryView) -> None:
    fields = {
        "Key": entry.key,
        "Namespace": entry.namespace,
        "Kind": entry.kind,
        "State": entry.state + (f" until {moment(entry.uncacheable_until)}" if entry.state == "Uncacheable" else ""),
        "Pinned": "yes" * entry.pinned,
        "Problem": entry.problem,
        "Engine": entry.engine,
        "Model": entry.model,
        "GPU": entry.gpu,
        "Role": entry.role,
        "Rank": entry.rank,
        "Workload": entry.workload,
        "Image": entry.image,
        "Hits": "" if entry.problem else f"{entry.hits}, and {entry.trials} trials",
    }
    for each in entry.generations:
        fields["Validated" if each.validated else "Candidate"] = (
            f"generation {each.id}, {each.files} files, {decimal(each.size)} ({decimal(each.stored)} stored)"
            + (", without torch.compile's cache" if each.reduced else "")
        )
    for name, value in fields.items():
        if value:
            say(f"{name + ':':11}{value}")
