"""Finds the pod templates in manifests of any kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from warmstart.errors import WarmstartError
from warmstart_cli.manifests import yaml_files
from warmstart_operator.api import names
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig

Listed = list[Json] | None
NO_TEMPLATE = (
    "holds no pod template. For a resource whose operator makes the pods, "
    "pass one of those: `kubectl get pod NAME -o yaml`"
)


class _Resources(Struct):
    requests: Json | None = None
    limits: Json | None = None


class _Container(Struct, rename="camel"):
    name: str
    command: list[Any] | None = None
    args: list[Any] | None = None
    env: Listed = None
    volume_mounts: Listed = None
    resources: _Resources | None = None


class _Spec(Struct, rename="camel"):
    containers: Annotated[list[_Container], Meta(min_length=1)]
    init_containers: list[_Container] | None = None
    volumes: Listed = None


class _Metadata(Struct):
    labels: Json | None = None
    annotations: Json | None = None


class _Shape(Struct):
    """The fields of a pod template that injection reads. No API server has validated a local file."""

    spec: _Spec
    metadata: _Metadata | None = None


@dataclass(frozen=True)
class Template:
    """A pod template, and the manifest that holds it."""

    owner: Json
    body: Json

    @property
    def workload(self) -> str:
        return f"{self.owner.get('kind')}/{dig(self.owner, 'metadata', 'name')}"

    @property
    def is_annotated(self) -> bool:
        return names.CACHE in pods.annotations(self.body)

    def annotate(self, cache: str) -> None:
        annotations = {**pods.annotations(self.body), names.CACHE: cache}
        self.body["metadata"] = {**(self.body.get("metadata") or {}), "annotations": annotations}


def read(file: str) -> tuple[list[Json], list[Template]]:
    return parse(yaml_files.read_text(file), file)


def parse(text: str, file: str) -> tuple[list[Json], list[Template]]:
    """The documents, and the templates within them."""
    documents = yaml_files.documents_in(text, file)
    if not documents:
        raise WarmstartError(f"{file} is empty; pass a file of Kubernetes manifests")
    templates = [template for document in documents for template in _templates(document, document)]
    for template in templates:
        try:
            msgspec.convert(template.body, _Shape)
        except msgspec.ValidationError as error:
            raise WarmstartError(f"{template.workload} in {file} has a malformed pod template: {error}") from error
    return documents, templates


def _templates(value: Any, owner: Json) -> Iterator[Template]:
    if isinstance(value, list):
        for item in value:
            yield from _templates(item, owner)
    elif isinstance(value, dict):
        owner = value if "kind" in value and "apiVersion" in value else owner
        # Other kinds with `spec.containers`, such as KServe's ServingRuntime, hold only a part of a pod.
        if dig(value, "spec", "containers") is not None and (value is not owner or value.get("kind") == "Pod"):
            yield Template(owner, value)
        else:
            yield from _templates(list(value.values()), owner)
