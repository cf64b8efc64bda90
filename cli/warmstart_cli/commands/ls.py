import click
from rich.filesize import decimal

from warmstart.model import keys
from warmstart.registry.catalog import CACHE
from warmstart_cli.output import age, json_option, note, print_json, print_table
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target

_HEADINGS = ("KEY", "NAMESPACE", "STATE", "MODEL", "GPU", "ROLE", "SIZE", "HITS", "USED")


@click.command()
@with_target()
@json_option
def ls(target: Target, as_json: bool) -> None:
    """List the entries, latest used first."""
    entries = sorted(target.entries(), key=lambda entry: -entry.last_used)
    if as_json:
        print_json(entries)
    elif not entries:
        note("there are no entries here yet")
    else:
        rows = [
            (
                e.key[: keys.SHORT],
                e.namespace,
                e.state,
                e.model if e.kind == CACHE else f"({e.kind})",
                e.gpu,
                e.role,
                decimal(e.size),
                e.hits,
                age(e.last_used),
            )
            for e in entries
        ]
        print_table(_HEADINGS, rows)
