from collections import Counter
from collections.abc import Callable, Sequence

import click
from rich.filesize import decimal

from warmstart.model import keys
from warmstart.registry.catalog import CACHE, UNTRUSTED, EntrySummary
from warmstart_cli.output import age, json_option, note, print_json, print_table, say
from warmstart_cli.selection import Selection, with_selection
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target

_HEADINGS = (
    *("KEY", "NAMESPACE", "STATE", "MODEL", "GPU", "ROLE", "RANK", "STORED", "WARM", "USED"),
    *("WORKLOAD", "IMAGE", "ENGINE"),
)


@click.command()
@with_target()
@with_selection
@json_option
def ls(target: Target, selection: Selection, as_json: bool) -> None:
    """List the entries, latest used first, with totals and the room that is left.

    WARM counts hits and trials.
    """
    listed: Sequence[EntrySummary] = (target.entries if as_json else target.summaries)(selection.prefix)
    entries = sorted(selection.of(listed), key=lambda entry: -entry.last_used)
    if as_json:
        print_json(entries)
        return
    if entries:
        print_table(_HEADINGS, map(_row, entries))
        _print_totals("NAMESPACE", entries, lambda entry: entry.namespace)
        _print_totals("MODEL", entries, _model)
    else:
        note("there are no entries here yet" if selection == Selection() else "no entry matches")
    for line in target.about_stores():
        note(line)


def _row(entry: EntrySummary) -> tuple[object, ...]:
    known = (entry.gpu, entry.role, entry.rank, decimal(entry.stored), entry.hits + entry.trials, age(entry.last_used))
    state = entry.state + ",pinned" * entry.pinned
    details = [""] * len(known) if entry.state == UNTRUSTED else known
    publisher = (entry.workload, entry.image, entry.engine)
    return entry.key[: keys.SHORT], entry.namespace, state, _model(entry), *details, *publisher


def _model(entry: EntrySummary) -> str:
    return entry.model if entry.kind == CACHE else f"({entry.kind})"


def _print_totals(heading: str, entries: Sequence[EntrySummary], group: Callable[[EntrySummary], str]) -> None:
    counts, sizes = Counter(map(group, entries)), Counter[str]()
    for entry in entries:
        sizes[group(entry)] += entry.stored
    say()
    print_table(
        (heading, "ENTRIES", "STORED"), [(name, counts[name], decimal(size)) for name, size in sizes.most_common()]
    )
