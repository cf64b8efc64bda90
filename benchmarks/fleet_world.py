"""The test cluster as its admin sees it from inside, and made-up workloads and entries of realistic size."""

import base64
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path

import urllib3
from kubernetes import client, config

from benchmarks.measuring import BenchmarkError
from harness.cluster import STORE, Cluster, namespace_named, variables
from harness.s3 import Server
from harness.tools import eventually
from harness.workloads import condition, pod, toy
from warmstart.policy import Policy
from warmstart.registry.registry import Registry
from warmstart.registry.signing import Keyring
from warmstart_agent.gateway.client import GatewayClient
from warmstart_hook.shared_dir import new_id
from warmstart_operator.api import names
from warmstart_operator.api.crds import ENTRIES
from warmstart_operator.kube.client import Json, Kube, secret_data


def template() -> Json:
    settings = variables(**{f"SETTING_{number}": "a value of usual length" for number in range(15)})
    return toy(spec={"schedulerName": "none"}, container={"env": settings})


class World:
    def __init__(self) -> None:
        settings = client.Configuration()
        config.load_kube_config(os.environ["KUBECONFIG"], client_configuration=settings)
        self.kube, self.cluster = Kube(settings), Cluster([], {})
        self._resolve_services()
        [webhook] = self.kube.get("mutatingwebhookconfigurations", None, "warmstart")["webhooks"]
        self.ca_pem = secret_data({"data": {"ca": webhook["clientConfig"]["caBundle"]}})["ca"].decode()
        self.gateway = "https://{name}.{namespace}.svc".format(**webhook["clientConfig"]["service"])
        signing = secret_data(self.kube.get("secrets", "warmstart", "warmstart-signing"))["current.pem"]
        self.registry = Registry(Server(STORE["endpoint"]).store(STORE["bucket"]), Keyring(signing), Policy())

    def _resolve_services(self) -> None:
        """This process has the cluster's network, and not its DNS."""
        addresses = {
            "{name}.{namespace}.svc".format(**each["metadata"]): each["spec"]["clusterIP"]
            for each in self.kube.items("services", None)
        }
        resolve = socket.getaddrinfo
        socket.getaddrinfo = lambda host, *more, **options: resolve(addresses.get(host, host), *more, **options)

    def new_namespace(self) -> str:
        name = f"fleet-{new_id()}"
        self.kube.create("namespaces", None, namespace_named(name))
        eventually(lambda: self.kube.get("serviceaccounts", name, "default"))
        return name

    def injected(self, namespace: str) -> list[Json]:
        found = self.kube.items("pods", namespace, metadata_only=True, labelSelector=f"{names.INJECTED}=true")
        return [each["metadata"] for each in found]

    def agent(self, of: Json, folder: Path) -> GatewayClient:
        bound = {"apiVersion": "v1", "kind": "Pod", "name": of["name"], "uid": of["uid"]}
        request = {"spec": {"audiences": [names.AUDIENCE], "boundObjectRef": bound}}
        issue = client.CoreV1Api(self.kube.client).create_namespaced_service_account_token
        (file := folder / new_id()).write_text(issue("default", of["namespace"], request).status.token)
        return GatewayClient(self.gateway, self.ca_pem, file)

    def admitter(self, namespace: str) -> Callable[[str], None]:
        """Sends the webhook a `replica` or a `bare` pod, on a connection that stays open as the API server's does."""
        pods = {kind: pod("timed", template()) for kind in ("replica", "bare")}
        pods["replica"]["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "llm", "controller": True}]
        pools = {kind: urllib3.PoolManager(ca_cert_data=self.ca_pem) for kind in pods}

        def admit(kind: str) -> None:
            review = {"request": {"uid": "1", "namespace": namespace, "object": pods[kind]}}
            answer = pools[kind].request("POST", f"{self.gateway}/mutate", json=review).json()
            if b"initContainers" not in base64.b64decode(answer["response"]["patch"]):
                raise BenchmarkError("a pod was not injected")

        for kind in pods:
            admit(kind)
        return admit

    def controller_peak(self) -> float:
        """In MiB."""
        return int(re.search(r"VmHWM:\s*(\d+)", self.cluster.in_operator("cat", "/proc/1/status"))[1]) / 1024

    def remove(self, namespace: str) -> None:
        for item in list(self.registry.store.items(f"v1/{namespace}/")):
            self.registry.store.delete(item.name)
        self.cluster.kubectl("delete", "namespace", namespace)
        self.restart_controller()

    def await_mirror(self, namespace: str, entries: int) -> None:
        """Returns once the controller has mirrored every entry and reported on every Deployment."""

        def is_done() -> bool:
            mirrored = len(list(self.kube.items(ENTRIES, namespace, metadata_only=True)))
            reports = [condition(each, names.WARM_CONDITION) for each in self.kube.items("deployments", namespace)]
            return (
                mirrored == entries and all(reports) and "\nwarmstart_entries{" in self.cluster.metrics("controller")[0]
            )

        eventually(is_done, 300, "the controller has caught up", pause=2)

    def restart_controller(self) -> None:
        """A controller that starts lists every pod at once."""
        self.cluster.scale("controller", 0)
        self.cluster.scale("controller", 1)
