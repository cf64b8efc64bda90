import copy

import click
import jsonpatch

from warmstart.errors import RefusedError
from warmstart.policy import Limits
from warmstart_cli.manifests import rewriting, workloads, yaml_files
from warmstart_cli.output import json_option, note, print_json
from warmstart_operator.api import names
from warmstart_operator.injection import pod_patch
from warmstart_operator.injection.pod_patch import GatewayAddress
from warmstart_operator.settings import Settings


@click.command()
@click.option("-f", "--filename", "file", required=True, help="Manifests in YAML or JSON, or - for standard input.")
@click.option("--cache", help="First annotate every pod template with this CompileCache.")
@click.option("--image", default="warmstart", show_default=True, help="The agent's image.")
@json_option
def inject(file: str, cache: str | None, image: str, as_json: bool) -> None:
    """Print workloads as the webhook would change their pods.

    It needs no cluster, and so knows no LimitRange or ResourceQuota. Comments and quotes are kept.
    """
    text = yaml_files.read_text(file)
    documents, templates = workloads.parse(text, file)
    if not templates:
        note(f"{file} {workloads.NO_TEMPLATE}")
    gateway = GatewayAddress(Settings("warmstart", "warmstart", image))
    for template in templates:
        if cache:
            template.annotate(cache)
        if not template.is_annotated:
            note(f"{template.workload} is unchanged. Annotate its pod template with {names.CACHE}, or pass --cache.")
            continue
        try:
            patch = pod_patch.inject(template.body, gateway, Limits().wait_seconds)
        except RefusedError as refusal:
            patch = pod_patch.skip(template.body, refusal)
            note(f"{template.workload} is skipped ({refusal.reason}): {refusal.reason.sentence(str(refusal))}")
        # YAML aliases make several places one object, such as a template's labels and its selector.
        own = {part: copy.deepcopy(template.body[part]) for part in ("metadata", "spec")}
        template.body.update(jsonpatch.apply_patch(own, patch))
    if as_json:
        print_json(documents[0] if len(documents) == 1 else {"apiVersion": "v1", "kind": "List", "items": documents})
    elif text.lstrip().startswith("{"):
        click.echo(rewriting.write_anew(documents), nl=False)
    else:
        if not (written := rewriting.rewrite(text, documents)):
            note(f"the comments and layout of {file} could not be kept, as when it has a key twice; its values are")
        click.echo(written or rewriting.write_anew(documents), nl=False)
