import click

from warmstart_cli.output import json_option, print_findings, progress
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target


@click.command()
@with_target(cluster_by_default=True)
@json_option
def doctor(target: Target, as_json: bool) -> None:
    """Check the cluster's installation, or with --store a store.

    With --namespace, it also tries the gateway and the store from a pod of each workload there, or from one of its own.
    """
    with progress("Checking"):
        findings = target.examine()
    print_findings(findings, as_json)
