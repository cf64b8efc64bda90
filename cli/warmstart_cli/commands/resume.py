import click

from warmstart_cli.output import json_option, print_json, say
from warmstart_cli.targets.cluster import ClusterTarget
from warmstart_cli.targets.options import context_option


@click.command()
@context_option
@json_option
def resume(context: str | None, as_json: bool) -> None:
    """End a pause of injection, once the agent's image can be pulled."""
    namespaces = ClusterTarget(context, None, True, None).resume()
    if as_json:
        print_json({"resumed": namespaces})
    else:
        say(f"Injection resumes in {', '.join(namespaces)}." if namespaces else "Injection was not paused.")
