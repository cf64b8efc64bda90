import signal
import sys
import time
from contextlib import suppress

import click

from warmstart.errors import WarmstartError
from warmstart.reasons import Reason
from warmstart_cli.manifests import workloads
from warmstart_cli.manifests.workloads import Template
from warmstart_cli.output import EXIT_FAULT, json_option, note, print_json, say
from warmstart_cli.targets import kubeconfig
from warmstart_cli.targets.options import context_option
from warmstart_operator.api import names
from warmstart_operator.jobs.engine_jobs import Progress, Stage, why_not_alone
from warmstart_operator.jobs.prewarming import Prewarm
from warmstart_operator.kube.client import Kube, KubeError, dig


@click.command()
@click.option("-f", "--filename", "file", required=True, help="Manifests in YAML or JSON, or - for standard input.")
@click.option("-n", "--namespace", help="For workloads that name none.")
@context_option
@click.option("--timeout", default=7200, show_default=True, type=click.IntRange(1), help="Seconds for each workload.")
@json_option
def prewarm(file: str, namespace: str | None, context: str | None, timeout: int, as_json: bool) -> None:
    """Build and validate workloads' caches before their rollout.

    Each annotated workload runs as a Job that no Service selects, and then once more as its trial.
    The Secrets, ConfigMaps and volumes that it uses must exist.
    """
    _, templates = workloads.read(file)
    if not templates:
        raise WarmstartError(f"{file} {workloads.NO_TEMPLATE}")
    templates = [template for template in templates if template.is_annotated]
    if not templates:
        raise WarmstartError(f"no pod template in {file} has the annotation {names.CACHE}; add it")
    for template in templates:
        if why := why_not_alone(template.body, template.owner):
            raise WarmstartError(
                f"a pod of {template.workload} cannot run alone in a Job, because {why}; "
                "roll out one replica first, and the next one validates its cache"
            )
    kube, default = kubeconfig.connect(context)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    results = []
    for template in templates:
        where = dig(template.owner, "metadata", "namespace") or namespace or default
        found = _prewarm(kube, where, template, timeout)
        ok = found.stage is Stage.PROVEN
        results.append({"workload": template.workload, "ok": ok, "key": found.key, "message": found.message})
        if not as_json:
            say(f"{template.workload} {'is warm' if ok else 'failed'}: {found.message}")
    if as_json:
        print_json(results)
    if not all(result["ok"] for result in results):
        sys.exit(EXIT_FAULT)


def _prewarm(kube: Kube, namespace: str, template: Template, timeout: int) -> Progress:
    work = Prewarm(kube, namespace, template.workload, template.body, timeout)
    began, last = time.monotonic(), ""
    try:
        while (found := work.step()).is_pending:
            waited = time.monotonic() - began
            if found.message != last:
                last = found.message
                note(f"[{waited:4.0f} s] {template.workload}: {last}")
            if waited > timeout:
                return Progress(Stage.FAILED, f"Not done in {timeout} s (--timeout). {last}")
            time.sleep(1)
        if found.reason in (Reason.HOOK_NEVER_RAN, Reason.EARLY_EXIT):
            with suppress(KubeError):
                tail = kube.log(namespace, found.pod, container=found.container, tailLines="15")
                note(f"the engine's log ends:\n{tail}")
        return found
    finally:
        with suppress(KubeError):  # Left alone, a Job ends at its deadline and is then deleted.
            work.clean()
