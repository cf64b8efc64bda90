import click

from warmstart.model import keys
from warmstart.registry.catalog import EntryView
from warmstart_cli.output import json_option, print_json, say
from warmstart_cli.targets.base import Target, pick
from warmstart_cli.targets.options import with_target


@click.command()
@click.argument("key")
@with_target()
@json_option
def pin(target: Target, key: str, as_json: bool) -> None:
    """Keep an entry, however old it is and however full the store."""
    entry = pick(target.entries(key), key)
    target.pin(entry, True)
    _done(entry, "pinned", as_json)


@click.command()
@click.argument("key")
@with_target()
@json_option
def unpin(target: Target, key: str, as_json: bool) -> None:
    """Let retention expire an entry again."""
    entry = pick(target.entries(key), key)
    target.pin(entry, False)
    _done(entry, "unpinned", as_json)


@click.command()
@click.argument("key")
@click.option("--force", is_flag=True, help="Delete it even if it is pinned.")
@with_target()
@json_option
def delete(target: Target, key: str, force: bool, as_json: bool) -> None:
    """Delete an entry with its files and history, whoever signed it. The next start compiles."""
    entry = pick(target.entries(key), key)
    target.delete(entry, force)
    _done(entry, "deleted", as_json)


def _done(entry: EntryView, action: str, as_json: bool) -> None:
    if as_json:
        print_json({"key": entry.key, "action": action})
    else:
        say(f"{action.capitalize()} {entry.key[: keys.SHORT]}.")
