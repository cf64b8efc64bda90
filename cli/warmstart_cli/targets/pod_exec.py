"""Runs a command in a pod, as `kubectl exec` does."""

from typing import Any

from kubernetes import client
from kubernetes.stream import stream

from warmstart.errors import WarmstartError
from warmstart_operator.kube.client import Json, Kube


def execute(kube: Kube, pod: Json, container: str, command: list[str]) -> tuple[str, str]:
    """Its standard output and its standard error."""
    session = open_session(kube, pod, container, command)
    session.run_forever()
    return session.read_stdout(), session.read_stderr()


def open_session(kube: Kube, pod: Json, container: str, command: list[str], *, stdin: bool = False) -> Any:
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    options: dict[str, Any] = {"container": container, "stdin": stdin, "stdout": True, "stderr": True}
    connect = client.CoreV1Api(client.ApiClient(kube.client.configuration)).connect_get_namespaced_pod_exec
    try:
        return stream(connect, name, namespace, command=command, _preload_content=False, **options)
    except client.ApiException as error:
        cause = str(error.reason).partition(" -+-+- ")[0]
        raise WarmstartError(f"this needs the right to exec in the pod {namespace}/{name} ({cause})") from error
