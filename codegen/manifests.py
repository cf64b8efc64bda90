"""Plain manifests, rendered from the chart by Helm."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import click
import yaml

from codegen.text import CHART, ROOT

NAMESPACE = "warmstart"


def operator() -> list[dict[str, Any]]:
    """Every object except the CRDs and the CompileCache, which names the user's own bucket."""
    command = [_helm(), "template", "warmstart", str(ROOT / CHART), f"--namespace={NAMESPACE}", "--skip-tests"]
    command += ["--kube-version=1.34.0", "--set=cache.store.bucket=unused,dashboard.enabled=false"]
    rendered = subprocess.run(command, capture_output=True, text=True, check=False)
    if rendered.returncode:
        raise click.ClickException(f"helm could not render the chart: {rendered.stderr}")
    objects = [each for each in yaml.safe_load_all(rendered.stdout) if each and each["kind"] != "CompileCache"]
    for each in objects:
        for part in (each, each.get("spec", {}).get("template", {})):
            part.get("metadata", {}).get("labels", {}).pop("app.kubernetes.io/managed-by", None)
    # Helm's own order differs between its releases.
    objects.sort(key=lambda each: (each["kind"] in ("Deployment", "MutatingWebhookConfiguration"), *_identity(each)))
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}, *objects]


def _identity(each: dict[str, Any]) -> tuple[str, str]:
    return each["kind"], each["metadata"]["name"]


def _helm() -> str:
    installed = Path(os.environ.get("WARMSTART_DEV", Path.home() / ".cache/warmstart-dev")) / "tools/bin"
    if found := shutil.which("helm", path=installed) or shutil.which("helm"):
        return found
    raise click.ClickException("helm is needed to render deploy/warmstart.yaml; `testbed/setup.sh tools` installs it")
