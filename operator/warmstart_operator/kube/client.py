"""The Kubernetes API as plain JSON. It uses the official dynamic client, which skips the slow generated models."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import urllib3
from kubernetes import client, config, dynamic
from kubernetes.dynamic.exceptions import DynamicApiError

from warmstart.errors import GatewayError
from warmstart_operator.api.crds import CACHES, ENTRIES, GROUP, REQUESTS, VERSION

Json = dict[str, Any]

MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
_JSON = "application/json"
_METADATA_ONLY = "application/json;as={};g=meta.k8s.io;v=v1"
_GROUPS = {
    **dict.fromkeys(("deployments", "replicasets", "statefulsets"), "apps/v1"),
    "jobs": "batch/v1",
    "tokenreviews": "authentication.k8s.io/v1",
    "mutatingwebhookconfigurations": "admissionregistration.k8s.io/v1",
    **dict.fromkeys((CACHES, ENTRIES, REQUESTS), f"{GROUP}/{VERSION}"),
}


class KubeError(GatewayError):
    """The Kubernetes API refused a request, or could not be reached."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_outage(self) -> bool:
        """Whether the same request may work later."""
        return self.status in (0, 401, 429) or self.status >= 500


class Kube:
    """A connection to the API server. A namespace of None means a cluster-scoped resource, or all namespaces."""

    def __init__(self, configuration: Any) -> None:
        configuration.connection_pool_maxsize = 64
        configuration.retries = urllib3.Retry(total=2, read=1, backoff_factor=0.1)
        self.client = client.ApiClient(configuration)
        # Discovery is left out. It would cost requests and a cache file, and the few resources in use are known.
        self._dynamic = dynamic.DynamicClient(self.client, discoverer=lambda *_: None)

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
        return self._unless(404, "GET", _path(resource, namespace, name))

    def items(
        self, resource: str, namespace: str | None, *, metadata_only: bool = False, **query: str
    ) -> Iterator[Json]:
        query = {**query, "limit": "200"}
        while True:
            accept = _METADATA_ONLY.format("PartialObjectMetadataList") if metadata_only else _JSON
            page = self._json("GET", _path(resource, namespace), query=query, accept=accept)
            yield from page["items"] or []
            if not page["metadata"].get("continue"):
                return
            query |= {"continue": page["metadata"]["continue"], "resourceVersion": ""}

    def listing(self, resource: str, namespace: str | None, name: str, metadata_only: bool) -> Json:
        """Returns a whole list, with the resourceVersion from which to watch. An empty name means all objects."""
        accept = _METADATA_ONLY.format("PartialObjectMetadataList") if metadata_only else _JSON
        return self._json("GET", _path(resource, namespace), query=_named(name), accept=accept)

    def watch(
        self, resource: str, namespace: str | None, version: str, name: str, metadata_only: bool
    ) -> urllib3.HTTPResponse:
        """Returns a stream of events, one a line."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, **_named(name)}
        accept = _METADATA_ONLY.format("PartialObjectMetadata") if metadata_only else _JSON
        with self._errors():  # A live connection brings a bookmark every minute.
            return self._request("GET", _path(resource, namespace), query=query, accept=accept, read_seconds=150)

    def create(self, resource: str, namespace: str | None, body: Json) -> Json | None:
        """Creates the object. Returns None if it exists already."""
        return self._unless(409, "POST", _path(resource, namespace), body=body)

    def replace(self, resource: str, namespace: str | None, body: Json) -> Json:
        return self._json("PUT", _path(resource, namespace, body["metadata"]["name"]), body=body)

    def patch(
        self, resource: str, namespace: str | None, name: str, body: Json | list[Json], kind: str = MERGE
    ) -> bool:
        """Returns whether the object exists."""
        return self._unless(404, "PATCH", _path(resource, namespace, name), body=body, content_type=kind) is not None

    def delete(self, resource: str, namespace: str | None, name: str) -> None:
        self._unless(404, "DELETE", _path(resource, namespace, name), body={"propagationPolicy": "Background"})

    def evict(self, pod: Json) -> None:
        """Fails if the pod has changed since it was read."""
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        options = {"preconditions": {field: pod["metadata"][field] for field in ("uid", "resourceVersion")}}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
        self._unless(404, "POST", _path("pods/eviction", namespace, name), body=body)

    def log(self, namespace: str, pod: str, **query: str) -> str:
        with self._errors():
            return self._request("GET", _path("pods/log", namespace, pod), query=query).data.decode(errors="replace")

    def _unless(self, status: int, method: str, path: str, **options: Any) -> Json | None:
        try:
            return self._json(method, path, **options)
        except KubeError as error:
            if error.status == status:
                return None
            raise

    def _json(self, method: str, path: str, **options: Any) -> Json:
        with self._errors():
            return dict(json.loads(self._request(method, path, **options).data))

    def _request(
        self,
        method: str,
        path: str,
        *,
        body: Json | list[Json] | None = None,
        query: Mapping[str, str] | None = None,
        accept: str = _JSON,
        content_type: str = _JSON,
        read_seconds: float = 20,
    ) -> urllib3.HTTPResponse:
        response: urllib3.HTTPResponse = self._dynamic.request(
            method,
            path,
            body,
            query_params=[(name, value) for name, value in (query or {}).items() if value],
            header_params={"Accept": accept},
            content_type=content_type,
            serialize=False,
            _request_timeout=(3, read_seconds),
        )
        return response

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, DynamicApiError) as error:
            if isinstance(error, DynamicApiError) and error.status:
                raise KubeError(f"Kubernetes says: {str(error.summary()).strip()}", error.status) from error
            host, cause = self.client.configuration.host, getattr(error, "reason", None) or error
            raise KubeError(f"the Kubernetes API at {host} did not answer: {cause}") from error


def dig(value: Any, *path: str) -> Any:
    """A nested field, or None. Manifests often spell an absent field as null."""
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def unix_time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def secret_data(secret: Json) -> dict[str, bytes]:
    return {name: base64.b64decode(value) for name, value in (secret.get("data") or {}).items()}


def with_data(secret: Json, data: Mapping[str, bytes]) -> Json:
    return {**secret, "data": {name: base64.b64encode(value).decode() for name, value in data.items()}}


def _named(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"} if name else {}


def _path(resource: str, namespace: str | None, name: str = "") -> str:
    plural, _, subresource = resource.partition("/")
    root = f"/apis/{_GROUPS[plural]}" if plural in _GROUPS else "/api/v1"
    parts = [*(("namespaces", namespace) if namespace else ()), plural, name, subresource]
    return "/".join([root, *(quote(part, safe="") for part in parts if part)])
