import signal
import sys

import click

from warmstart.errors import WarmstartError
from warmstart_cli import prewarming
from warmstart_cli.manifests import releases, rewriting, workloads
from warmstart_cli.manifests.releases import Planned
from warmstart_cli.output import EXIT_FAULT, json_option, note, print_json, say
from warmstart_cli.targets import kubeconfig
from warmstart_cli.targets.options import context_option
from warmstart_operator.api import names
from warmstart_operator.jobs.progress import Progress, Stage
from warmstart_operator.kube import pods


@click.command()
@click.option("-f", "--filename", "file", required=True, help="Manifests in YAML or JSON, or - for standard input.")
@click.option("-n", "--namespace", help="For workloads that name none.")
@context_option
@click.option("--cache", help="First give this CompileCache to each pod template that has a GPU or runs an engine.")
@click.option("--dry-run", is_flag=True, help="Print the objects of the first start. It needs no cluster.")
@click.option("--timeout", default=7200, show_default=True, type=click.IntRange(1), help="Seconds for each workload.")
@json_option
def prewarm(
    file: str, namespace: str | None, context: str | None, cache: str | None, dry_run: bool, timeout: int, as_json: bool
) -> None:
    """Build and validate workloads' caches before their rollout.

    One server of each annotated workload runs as Jobs that no Service selects, and then once more as its trial.
    The file may hold a whole release. The Secrets, service accounts and volumes that it uses must exist.
    """
    documents, templates = workloads.read(file)
    if not templates:
        raise WarmstartError(f"{file} {workloads.NO_TEMPLATE}")
    for template in templates:
        if cache and pods.may_be_an_engine(template.body):
            template.annotate(cache)
    release = releases.plan(documents, templates, namespace or "default")
    if not release:
        raise WarmstartError(f"no pod template in {file} has the annotation {names.CACHE}; add it, or pass --cache")
    if not any(each.server for each in release):
        raise WarmstartError(" ".join(map(_refusal, release)))
    if dry_run:
        _introduce(release)
        _print_objects(release, timeout, as_json=as_json)
        sys.exit(EXIT_FAULT if any(each.refusal for each in release) else 0)
    kube, default = kubeconfig.connect(context)
    release = releases.plan(documents, templates, namespace or default)
    _introduce(release)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    results = iter(prewarming.run(kube, release, timeout))
    found = [(each, next(results) if each.server else Progress(Stage.FAILED, each.refusal)) for each in release]
    _print_results(found, as_json=as_json)
    if any(result.stage is not Stage.PROVEN for _, result in found):
        sys.exit(EXIT_FAULT)


def _refusal(planned: Planned) -> str:
    return f"{planned.workload}: {planned.refusal}"


def _introduce(release: list[Planned]) -> None:
    for each in release:
        if each.refusal:
            note(_refusal(each))
        if each.server and not all(names.CACHE in pods.annotations(pod) for pod in each.server.pods):
            note(f"some pods of {each.workload} lack the annotation {names.CACHE}, and will compile. Add it to them.")
        if each.needs:
            note(f"{each.workload} uses {', '.join(each.needs)} from the cluster. Apply what is new or changed first.")


def _print_objects(release: list[Planned], timeout: int, *, as_json: bool) -> None:
    rounds = [each.first_round(timeout) for each in release if each.server]
    objects = [each for made in rounds for each in (*made.jobs, *made.others)]
    if as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        click.echo(rewriting.write_anew(objects), nl=False)


def _print_results(found: list[tuple[Planned, Progress]], *, as_json: bool) -> None:
    rows = [
        {"workload": each.workload, "ok": result.stage is Stage.PROVEN, "key": result.key, "message": result.message}
        for each, result in found
    ]
    if as_json:
        print_json(rows)
    for row in () if as_json else rows:
        say(f"{row['workload']} {'is warm' if row['ok'] else 'failed'}: {row['message']}")
