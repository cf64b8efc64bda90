"""The Kubernetes API as plain JSON. The official client does the connecting, and its slow models are left out."""

import base64
import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import urllib3
from kubernetes import client, config

from warmstart.errors import GatewayError
from warmstart_operator.api.crds import CACHES, ENTRIES, GROUP, VERSION

Json = dict[str, Any]

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_GROUPS = {
    "deployments": "apps/v1",
    "jobs": "batch/v1",
    "tokenreviews": "authentication.k8s.io/v1",
    "mutatingwebhookconfigurations": "admissionregistration.k8s.io/v1",
    CACHES: f"{GROUP}/{VERSION}",
    ENTRIES: f"{GROUP}/{VERSION}",
}


class KubeError(GatewayError):
    """The Kubernetes API refused a request, or could not be reached."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    """A namespace of None means a cluster-scoped resource, or in a list all namespaces."""

    def __init__(self, configuration: Any) -> None:
        configuration.connection_pool_maxsize = 64
        configuration.retries = urllib3.Retry(total=2, read=1, backoff_factor=0.1)
        self.client = client.ApiClient(configuration)

    @classmethod
    def in_cluster(cls) -> "Kube":
        configuration = client.Configuration()
        config.load_incluster_config(configuration)
        return cls(configuration)

    @classmethod
    def from_kubeconfig(cls, path: str) -> "Kube":
        configuration = client.Configuration()
        config.load_kube_config(path, client_configuration=configuration)
        return cls(configuration)

    def get(self, resource: str, namespace: str | None, name: str) -> Json | None:
        try:
            return self._json("GET", _path(resource, namespace, name))
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def items(
        self, resource: str, namespace: str | None, *, metadata_only: bool = False, **query: str
    ) -> Iterator[Json]:
        query = {**query, "limit": "200"}
        while True:
            headers = {"Accept": _METADATA_ONLY} if metadata_only else {}
            page = self._json("GET", _path(resource, namespace), query=query, headers=headers)
            yield from page["items"] or []
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def create(self, resource: str, namespace: str | None, body: Json) -> Json | None:
        """None if it exists already."""
        try:
            return self._json("POST", _path(resource, namespace), body)
        except KubeError as error:
            if error.status == 409:
                return None
            raise

    def replace(self, resource: str, namespace: str | None, body: Json) -> Json:
        return self._json("PUT", _path(resource, namespace, body["metadata"]["name"]), body)

    def patch(self, resource: str, namespace: str | None, name: str, body: Json, kind: str = MERGE) -> None:
        """Does nothing to an object that is gone."""
        self._unless_gone("PATCH", _path(resource, namespace, name), body, {"Content-Type": kind})

    def delete(self, resource: str, namespace: str | None, name: str) -> None:
        self._unless_gone("DELETE", _path(resource, namespace, name), {"propagationPolicy": "Background"}, {})

    def log(self, namespace: str, pod: str, **query: str) -> str:
        return self._call("GET", _path("pods/log", namespace, pod), None, query, {}).decode(errors="replace")

    def _unless_gone(self, method: str, path: str, body: Json, headers: Mapping[str, str]) -> None:
        try:
            self._call(method, path, body, {}, headers)
        except KubeError as error:
            if error.status != 404:
                raise

    def _json(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        return dict(json.loads(self._call(method, path, body, query or {}, headers or {})))

    def _call(
        self, method: str, path: str, body: Json | None, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> bytes:
        _, url, signed, _, _ = self.client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": "application/json", **headers},
            auth_settings=["BearerToken"],
        )
        try:
            response = self.client.call_api(method, url, signed, body, _request_timeout=(3, 20))
            data: bytes = response.read()
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            cause = getattr(error, "reason", None) or error
            raise KubeError(
                f"the Kubernetes API at {self.client.configuration.host} did not answer: {cause}"
            ) from error
        if response.status >= 300:
            try:
                message = json.loads(data)["message"]
            except (ValueError, LookupError, TypeError):
                message = f"{path}: HTTP {response.status}"
            raise KubeError(f"Kubernetes says: {message}", response.status)
        return data


def dig(value: Any, *path: str) -> Any:
    """A nested field, or None. Manifests often spell an absent field as null."""
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def secret_data(secret: Json) -> dict[str, bytes]:
    return {name: base64.b64decode(value) for name, value in (secret.get("data") or {}).items()}


def with_data(secret: Json, data: Mapping[str, bytes]) -> Json:
    return {**secret, "data": {name: base64.b64encode(value).decode() for name, value in data.items()}}


def _path(resource: str, namespace: str | None, name: str = "") -> str:
    plural, _, subresource = resource.partition("/")
    root = f"/apis/{_GROUPS[plural]}" if plural in _GROUPS else "/api/v1"
    parts = [*(("namespaces", namespace) if namespace else ()), plural, name, subresource]
    return "/".join([root, *(quote(part, safe="") for part in parts if part)])
