"""Finds the servers to pre-warm in the manifests of a release."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from warmstart.errors import RefusedError, WarmstartError
from warmstart_cli.manifests.workloads import Template
from warmstart_operator.jobs import copies, prewarming, servers
from warmstart_operator.jobs.copies import Copy, Round
from warmstart_operator.jobs.servers import Server
from warmstart_operator.kube.client import Json, dig

# A pre-warm uses these as the cluster has them.
_NOT_COPIED = ("Secret", "ServiceAccount", "PersistentVolumeClaim", "ResourceClaimTemplate")


class _Metadata(Struct):
    name: str = ""
    labels: Json | None = None
    annotations: Json | None = None


class _Selector(Struct, rename="camel"):
    match_labels: Json | None = None
    match_expressions: list[Json] | None = None


class _Term(Struct, rename="camel"):
    label_selector: _Selector | None = None
    pod_affinity_term: "_Term | None" = None


class _Affinity(Struct, rename="camel"):
    pod_affinity: dict[str, list[_Term] | None] | None = None
    pod_anti_affinity: dict[str, list[_Term] | None] | None = None


class _Placement(Struct, rename="camel"):
    """The fields that a copy reads and injection does not. No API server has validated a local file."""

    affinity: _Affinity | None = None
    topology_spread_constraints: list[_Term] | None = None


@dataclass(frozen=True)
class Planned:
    """An annotated workload, with its server or with why no Job can copy that."""

    workload: str
    namespace: str
    server: Server | None = None
    refusal: str = ""
    # The release's objects that must be applied first, each as KIND/NAME.
    needs: tuple[str, ...] = ()

    def first_round(self, seconds: int) -> Copy:
        assert self.server
        return copies.of(self.server, Round(self.namespace, prewarming.label_of(self.server)), seconds)


def plan(documents: list[Json], templates: list[Template], namespace: str) -> list[Planned]:
    """Returns one server for each annotated workload. `namespace` is for objects that name none."""
    for template in templates:
        _check_shape(template)
    objects = [each for document in documents for each in _flattened(document)]
    found: dict[tuple[str, str], Planned] = {}
    for template in (each for each in templates if each.is_annotated):
        where = str(dig(template.owner, "metadata", "namespace") or namespace)
        beside = [each for each in objects if (dig(each, "metadata", "namespace") or namespace) == where]
        found[where, template.workload] = _planned(template, where, beside)
    return list(found.values())


def _check_shape(template: Template) -> None:
    try:
        msgspec.convert(template.owner.get("metadata") or {}, _Metadata)
        msgspec.convert(template.body["spec"], _Placement)
    except msgspec.ValidationError as error:
        raise WarmstartError(f"{template.workload} is malformed: {error}; correct that field") from error


def _planned(template: Template, namespace: str, beside: list[Json]) -> Planned:
    named = [(each.get("kind"), str(dig(each, "metadata", "name")), each) for each in beside]
    config_maps = {name: each for kind, name, each in named if kind == "ConfigMap"}
    try:
        server = servers.of_manifest(template.owner, template.body, config_maps)
        used = {name for pod in server.pods for name in _references(pod["spec"])}
        needs = tuple(f"{kind}/{name}" for kind, name, _ in named if kind in _NOT_COPIED and (kind, name) in used)
        planned = Planned(template.workload, namespace, server, needs=needs)
        planned.first_round(1)
    except RefusedError as refusal:
        return Planned(template.workload, namespace, refusal=prewarming.refusal(refusal).message)
    return planned


def _flattened(document: Json) -> list[Json]:
    items = document.get("items")
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else [document]


def _references(value: object) -> Iterator[tuple[str, str]]:
    """Yields the kind and name of each object in `_NOT_COPIED` that a pod's spec names."""
    if isinstance(value, list):
        for part in value:
            yield from _references(part)
    elif isinstance(value, dict):
        secrets = [
            value.get("secretName"),
            *(dig(value, each, "name") for each in ("secret", "secretRef", "secretKeyRef")),
        ]
        yield from (("Secret", str(name)) for name in secrets)
        fields = ("serviceAccountName", "claimName", "resourceClaimTemplateName")
        yield from ((kind, str(value.get(field))) for kind, field in zip(_NOT_COPIED[1:], fields, strict=True))
        yield from _references(list(value.values()))
