import click

from warmstart_cli.output import json_option, print_json, say
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target


@click.command()
@click.option("--rotate", is_flag=True, help="Sign with the cluster's next key from now on. Old entries stay valid.")
@with_target()
@json_option
def key(target: Target, rotate: bool, as_json: bool) -> None:
    """Print the public key that signs entries.

    A cluster also prints the key that it will use after its next rotation, so that others can trust it in advance.
    """
    found = target.public_keys(rotate)
    if as_json:
        print_json(found)
    else:
        say("\n".join(found))
