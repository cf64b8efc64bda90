import click

from warmstart_cli.output import json_option, note, print_findings, progress
from warmstart_cli.selection import pick
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target


@click.command()
@click.argument("key", required=False)
@with_target()
@json_option
def verify(target: Target, key: str | None, as_json: bool) -> None:
    """Check every signature and byte of one entry, or of all."""
    with progress("Reading every byte"):
        findings = target.verify(None if key is None else pick(target.summaries(key), key))
    if not findings:
        note("there is no cache to verify")
    print_findings(findings, as_json)
