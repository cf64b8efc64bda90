"""Connects to the cluster that kubectl would."""

import os
from pathlib import Path

import yaml
from kubernetes import client, config

from warmstart.errors import WarmstartError
from warmstart_operator.kube.client import Kube

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def connect(context: str | None) -> tuple[Kube, str]:
    """The cluster, and the context's namespace."""
    files = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    configuration = client.Configuration()
    try:
        if os.environ.get("KUBERNETES_SERVICE_HOST") and not any(map(os.path.exists, files.split(os.pathsep))):
            return Kube.in_cluster(), _OWN_NAMESPACE.read_text().strip()
        config.load_kube_config(files, context, configuration)
        contexts, current = config.list_kube_config_contexts(files)
    except (config.ConfigException, yaml.YAMLError, TypeError, LookupError) as error:
        cause = error if isinstance(error, config.ConfigException) else "it is malformed"
        raise WarmstartError(
            f"the kubeconfig {files} cannot be used ({cause}); set KUBECONFIG, or pass --store to work on a store"
        ) from error
    chosen = next((each for each in contexts if each["name"] == context), current)
    return Kube(configuration), chosen["context"].get("namespace") or "default"
