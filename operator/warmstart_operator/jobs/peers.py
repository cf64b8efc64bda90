"""Makes the pods of a server's copy find each other, and never the pods that serve. Pure functions."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from warmstart.errors import RefusedError
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.pods import LWS

_REMEDY = "name the leader by $(LWS_LEADER_ADDRESS) in a LeaderWorkerSet, or as NAME-0.SERVICE in a StatefulSet"
UNKNOWN = f"a copy of the pod would join its peers; {_REMEDY}"
_VALUE = r"""[=\s\\]+["']?"""
_JOINS_PEERS = re.compile(
    rf"--(nnodes{_VALUE}(?!1\b)[\w$]|headless\b|ray[-_]address|data[-_]parallel[-_](start[-_])?rank{_VALUE}(?!0\b)[\w$])"
    r"|\bray\s+start\b[^;&|\n]*--address"
)
_ADDRESS = re.compile(
    r"(?:--master[-_]addr|--data[-_]parallel[-_]address|(?<!\S)-dpa|--ray[-_]address|\bray\s+start\b[^;&|\n]*--address"
    rf"""|\bRAY_ADDRESS|\bVLLM_DP_MASTER_IP){_VALUE}([^\s"';]+)"""
)
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")
_OWN_ADDRESS = re.compile(r"(localhost|auto|127\.[\d.]+|0\.0\.0\.0)(:\d+)?")
_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_HOLD_NAMES = (LWS + "name", LWS + "leader-name", "statefulset.kubernetes.io/pod-name")
_CONFIG_MAP_FIELDS = ("configMap", "configMapRef", "configMapKeyRef")


def are_expected(value: object) -> bool:
    """Whether a pod's flags make it one part of a server."""
    return _JOINS_PEERS.search(" ".join(_texts(value))) is not None


def are_named(value: object, name: str, service: str) -> bool:
    """Whether any text has the address of one of the workload's pods."""
    return bool(service) and any(map(_pod_address(name, service).search, _texts(value)))


def renamed(value: Any, name: str, service: str, own: str) -> Any:
    """Returns the value with the addresses of the copy's pods, whose names and Service begin with `own`."""
    address = _pod_address(name, service)
    return _mapped(value, lambda text: address.sub(rf"{own}\1.{own}", text))


def join(pod: Json, name: str, own: str, namespace: str) -> None:
    """Gives the pod the names and variables that it would have in a workload called `own`."""
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["name"] = own + metadata["name"].removeprefix(name)
    for part in (pods.labels(pod), pods.annotations(pod)):
        part |= {each: own + part[each].removeprefix(name) for each in _HOLD_NAMES if each in part}
    spec |= {"hostname": metadata["name"], "subdomain": own}
    if LWS + "name" in (labels := pods.labels(pod)):
        variables = {
            "LWS_LEADER_ADDRESS": f"{own}-{labels.get(LWS + 'group-index')}.{own}.{namespace}",
            "LWS_GROUP_SIZE": pods.annotations(pod).get(LWS + "size", "1"),
            "LWS_WORKER_INDEX": labels.get(LWS + "worker-index", "0"),
        }
        for container in _containers(spec):
            others = [each for each in container.get("env") or [] if each.get("name") not in variables]
            container["env"] = [*({"name": each, "value": value} for each, value in variables.items()), *others]


def resolve_fields(pod: Json) -> None:
    """Spells out the variables that come from the pod's labels, which a copy loses, or from its name in a group."""
    for variable in (each for container in _containers(pod["spec"]) for each in container.get("env") or []):
        path = str(dig(variable, "valueFrom", "fieldRef", "fieldPath"))
        value = dig(pod, "metadata", *found.groups()) if (found := _FIELD.fullmatch(path)) else None
        value = pod["spec"].get("hostname") if path == "metadata.name" else value
        if value is not None:
            del variable["valueFrom"]
            variable["value"] = str(value).replace("$", "$$")


def check(pod: Json, config_maps: dict[str, Json], own: str) -> None:
    """Raises RefusedError if the pod would look for its leader outside the copy."""
    for container in _containers(pod["spec"]):
        values = {each.get("name"): _value_of(each, config_maps) for each in container.get("env") or []}
        words = [*(f"{name}={value}" for name, value in values.items()), *_texts(config_maps)]
        words += _texts([container.get("command"), container.get("args")])
        for address in _ADDRESS.findall(" ".join(words)):
            expanded = _VARIABLE.sub(lambda found: values.get(found[1], found[0]), address)  # noqa: B023
            if not (own in expanded or expanded.startswith(("$", "`")) or _OWN_ADDRESS.fullmatch(expanded)):
                raise RefusedError(f"its leader's address, {address[:80]}, may be a serving pod's; {_REMEDY}")


def config_map_references(value: object) -> Iterator[Json]:
    """Yields each field of a pod's spec that names a ConfigMap."""
    if isinstance(value, dict):
        yield from (value[name] for name in _CONFIG_MAP_FIELDS if isinstance(dig(value, name, "name"), str))
    for part in _parts(value):
        yield from config_map_references(part)


def _value_of(variable: Json, config_maps: dict[str, Json]) -> str:
    """A field of the pod, such as its IP, is the copy's own. What the cluster holds is not known here."""
    source = variable.get("valueFrom")
    if not source or dig(source, "fieldRef"):
        return "$field" if source else str(variable.get("value") or "$empty")
    reference = dig(source, "configMapKeyRef") or {}
    return str(dig(config_maps, reference.get("name", ""), "data", reference.get("key", "")) or "unknown")


def _pod_address(name: str, service: str) -> re.Pattern[str]:
    ordinal = r"-(?:\d+|\$[({]?\w+[)}]?)"
    return re.compile(rf"(?<![\w.])(?<!\w-){re.escape(name)}((?:{ordinal})+)\.{re.escape(service)}(?![\w-])")


def _containers(spec: Json) -> list[Json]:
    return [*(spec.get("initContainers") or []), *spec["containers"]]


def _parts(value: object) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def _texts(value: object) -> list[str]:
    if isinstance(value, str | int):
        return [str(value)]
    return [text for part in _parts(value) for text in _texts(part)]


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(part, change) for name, part in value.items()}
    if isinstance(value, list):
        return [_mapped(part, change) for part in value]
    return change(value) if isinstance(value, str) else value
