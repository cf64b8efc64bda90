import click

from warmstart.model import keys
from warmstart_cli.output import json_option, print_json, say
from warmstart_cli.targets.base import Target, pick
from warmstart_cli.targets.options import with_target


@click.command()
@click.argument("key")
@click.option("--reason", default="", help="A note for the entry's history.")
@with_target()
@json_option
def quarantine(target: Target, key: str, reason: str, as_json: bool) -> None:
    """Keep new starts from loading an entry, until it is released.

    Caches that hold kernels borrowed from it are discarded.
    """
    entry = pick(target.entries(key), key)
    target.quarantine(entry, reason[:1000])
    if as_json:
        print_json({"key": entry.key, "action": "quarantined"})
    else:
        say(f"Quarantined {entry.key[: keys.SHORT]}. Running engines keep it; `warmstart show` lists who loaded it.")


@click.command()
@click.argument("key")
@click.option("--discard", is_flag=True, help="Also delete its cache, so that the next cold start publishes a new one.")
@with_target()
@json_option
def release(target: Target, key: str, discard: bool, as_json: bool) -> None:
    """Lift an entry's quarantine, and reset its count of failures."""
    entry = pick(target.entries(key), key)
    target.release(entry, discard)
    if as_json:
        print_json({"key": entry.key, "action": "released"})
    else:
        say(f"Released {entry.key[: keys.SHORT]}.")
