"""Renders the chart with real Helm, and checks manifests without a cluster."""

import json
import subprocess

import yaml

from harness.tools import ROOT, program

CHART = ROOT / "charts/warmstart"
BUCKET = "--set=cache.store.bucket=caches"


def helm(*arguments, stdin=""):
    return subprocess.run([program("helm"), *arguments], input=stdin, capture_output=True, text=True)


def template(*arguments, values="", release="warmstart", namespace="warmstart", chart=CHART):
    """`values` is a values file's text, or its contents."""
    text = values if isinstance(values, str) else json.dumps(values)
    return helm("template", release, chart, f"--namespace={namespace}", "--values=-", *arguments, stdin=text)


def render(*arguments, **options):
    """Objects by kind and name."""
    rendered = template(*arguments, **options)
    assert rendered.returncode == 0, rendered.stderr
    objects = [each for each in yaml.safe_load_all(rendered.stdout) if each]
    named = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    assert len(named) == len(objects), "two objects have one name"
    return named


def pod_specs(document):
    if isinstance(document, dict) and "containers" in document:
        yield document
    elif isinstance(document, dict | list):
        for child in document.values() if isinstance(document, dict) else document:
            yield from pod_specs(child)


def check_fields(each):
    """Kubernetes' own client refuses an unknown field, a missing one and a wrong type in the built-in kinds."""
    from kubernetes import client

    if each["kind"] in ("CompileCache", "ServiceMonitor", "PrometheusRule", "LeaderWorkerSet"):
        for spec in pod_specs(each):
            client.V1PodSpec.model_validate(_quantities_as_text(spec))
    else:
        getattr(client, f"V1{each['kind']}").model_validate(_quantities_as_text(each))


def _quantities_as_text(document, quantities=False):
    if isinstance(document, list):
        return [_quantities_as_text(child) for child in document]
    if isinstance(document, dict):
        return {name: _quantities_as_text(child, name == "resources" or quantities) for name, child in document.items()}
    return str(document) if quantities else document


def check_restricted(spec):
    """The `restricted` Pod Security Standard, a read-only root and a bound on memory."""
    assert spec["securityContext"]["runAsNonRoot"] is True
    assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert not spec.keys() & {"hostNetwork", "hostPID", "hostIPC", "initContainers"}
    assert all(volume.keys() == {"name", "emptyDir"} for volume in spec["volumes"])
    for container in spec["containers"]:
        locked = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
        assert container["securityContext"] == locked
        assert "/tmp" in [mount["mountPath"] for mount in container["volumeMounts"]]
        assert container["resources"]["limits"]["memory"]
