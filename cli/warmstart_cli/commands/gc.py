import click
from rich.filesize import decimal

from warmstart.model import keys
from warmstart_cli.output import json_option, print_json, print_table, progress, say
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target


@click.command()
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@click.option(
    "--untrusted",
    is_flag=True,
    help="Also delete warmstart's objects that cannot be verified, such as other signers' entries, unless pinned.",
)
@with_target()
@json_option
def gc(target: Target, dry_run: bool, untrusted: bool, as_json: bool) -> None:
    """Delete entries that the retention policy no longer keeps, and abandoned uploads.

    An entry expires first. A later run deletes its data, once the grace period is over. What is not provably
    ours stays, and is listed as `keep`.
    """
    with progress("Listing the store"):
        removals = target.collect(dry_run, untrusted)
    if as_json:
        print_json(removals)
    elif not removals:
        say("Nothing to delete.")
    else:
        rows = [(r.action, r.namespace, r.key[: keys.SHORT], decimal(r.bytes), r.why) for r in removals]
        print_table(("WOULD" if dry_run else "DID", "NAMESPACE", "KEY", "SIZE", "WHY"), rows)
