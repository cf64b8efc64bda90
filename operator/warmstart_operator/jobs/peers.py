"""Makes the pods of a server's copy find each other, and never the pods that serve. Pure functions."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from warmstart.errors import RefusedError
from warmstart_operator.api import names
from warmstart_operator.kube import engines, pods
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.pods import LWS

_REMEDY = "name the leader by $(LWS_LEADER_ADDRESS) in a LeaderWorkerSet, or as NAME-0.SERVICE in a StatefulSet"
UNKNOWN = f"a copy of the pod would join its peers; {_REMEDY}"
_JOINS_PEERS = re.compile(r"""--(nnodes[=\s"']+(?!1\b)\d|headless\b)""")
_ADDRESS = re.compile(
    rf"(?:{engines.LEADER_SETTING}|--ray[-_]address|\bray\s+start\b[^;&|\n]*--address"
    r"""|\bRAY_ADDRESS)["']?[=:\s]+["']?(\$\([^)]*\)[^\s"';]*|`[^`]*`|[^\s"';]+)"""
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])(\w+)=(["']?\$\(.*\)|`.*`|[^\s;]*)""")
_VARIABLE = re.compile(r"\$[({]?(\w+)")
_ONE_VARIABLE = re.compile(r"""["']?\$[({]?\w+(:-[^}]*)?[)}]?(:[^.]*)?["']?""")
# What a variable is taken to hold if it comes from a field of the pod, such as its IP.
_OWN_FIELD = "localhost"
_OWN_ADDRESS = re.compile(
    r"""["']?(localhost|auto|127\.[\d.]+|0\.0\.0\.0)(:\d+)?["']?|.*(\$\{?HOSTNAME|[(`]hostname).*"""
)
_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_HOLD_NAMES = (LWS + "name", LWS + "leader-name", "statefulset.kubernetes.io/pod-name")
_CONFIG_MAP_FIELDS = ("configMap", "configMapRef", "configMapKeyRef")


def are_expected(value: object) -> bool:
    """Whether a pod's flags make it one part of a server."""
    return _JOINS_PEERS.search(_script(_texts(value))) is not None


def are_told(value: object) -> bool:
    """Whether a pod's flags make it register with pods that serve."""
    return engines.REGISTERS.search(_script(_texts(value))) is not None


def are_named(value: object, name: str, service: str) -> bool:
    """Whether any text has the address of one of the workload's pods."""
    return bool(service) and any(map(_pod_address(re.escape(name), service).search, _texts(value)))


def renamed(value: Any, name: str, service: str, own: str) -> Any:
    """Returns the value with the addresses of the copy's pods, whose names and Service begin with `own`."""
    named, built = _pod_address(re.escape(name), service), _pod_address(r"(\$[({]?\w+[)}]?)", service)
    return _mapped(value, lambda text: built.sub(rf"\1\2.{own}", named.sub(rf"{own}\1.{own}", text)))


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
    """Keeps what the pod reads of its labels, which a copy loses, and in a group of its name."""

    def value_of(reference: object) -> Any:
        found = _FIELD.fullmatch(path := str(dig(reference, "fieldRef", "fieldPath")))
        return (
            dig(pod, "metadata", *found.groups()) if found else path == "metadata.name" and pod["spec"].get("hostname")
        )

    for variable in (each for container in _containers(pod["spec"]) for each in container.get("env") or []):
        if value := value_of(variable.get("valueFrom")):
            del variable["valueFrom"]
            variable["value"] = str(value).replace("$", "$$")
    for number, item in enumerate(_mappings(pod["spec"].get("volumes"))):
        if value := value_of(item):
            pod["metadata"]["annotations"][name := f"{names.FIELD}-{number}"] = str(value)
            item["fieldRef"] = {"fieldPath": f"metadata.annotations['{name}']"}


def check(pod: Json, config_maps: dict[str, Json], own: str) -> None:
    """Raises RefusedError unless each address of a leader is known to be the copy's, or the pod's own."""
    files = [
        f"{name}={text}\n{text}" for each in config_maps.values() for name, text in (each.get("data") or {}).items()
    ]
    for container in _containers(pod["spec"]):
        variables = [(str(each.get("name")), _value_of(each, config_maps)) for each in container.get("env") or []]
        command = " ".join(map(_script, ([word] for word in _texts([container.get("command"), container.get("args")]))))
        script = _script([command, *files, *(f"{name}={value}" for name, value in variables if value)])
        assignments = [*variables, *_ASSIGNMENT.findall(script)]
        for address in _ADDRESS.findall(script):
            if not _is_own(address, own, assignments):
                raise RefusedError(f"its leader's address, {address[:80]}, may be a serving pod's; {_REMEDY}")


def config_map_references(value: object) -> Iterator[Json]:
    """Yields each field of a pod's spec that names a ConfigMap."""
    for each in _mappings(value):
        yield from (each[name] for name in _CONFIG_MAP_FIELDS if isinstance(dig(each, name, "name"), str))


def _is_own(text: str, own: str, assignments: list[tuple[str, str]], *, is_whole: bool = True) -> bool:
    """Whether the address has the copy's name or is the pod's own, whichever value its variables get."""
    if own in text or (is_whole and _OWN_ADDRESS.fullmatch(text)):
        return True
    is_whole = is_whole and _ONE_VARIABLE.fullmatch(text) is not None
    for variable in _VARIABLE.findall(text):
        values = {value for name, value in assignments if name == variable}
        others = [each for each in assignments if each[0] != variable]
        if values and all(_is_own(value, own, others, is_whole=is_whole) for value in values):
            return True
    return False


def _script(texts: list[str]) -> str:
    """Joins texts as lines, without a shell's comments and continued lines."""
    return re.sub(r"(?m)(^|\s)#.*$", "", "\n".join(texts).replace("\\\n", " "))


def _value_of(variable: Json, config_maps: dict[str, Json]) -> str:
    """What the cluster holds is not known here."""
    source = variable.get("valueFrom")
    if not source or dig(source, "fieldRef"):
        return _OWN_FIELD if source else str(variable.get("value") or "")
    reference = dig(source, "configMapKeyRef") or {}
    return str(dig(config_maps, reference.get("name", ""), "data", reference.get("key", "")) or "unknown")


def _mappings(value: object) -> list[Json]:
    return [
        *([value] if isinstance(value, dict) else []),
        *(each for part in _parts(value) for each in _mappings(part)),
    ]


def _pod_address(name_pattern: str, service: str) -> re.Pattern[str]:
    ordinal = r"-(?:\d+|\$[({]?\w+[)}]?)"
    return re.compile(rf"(?<![\w.])(?<!\w-){name_pattern}((?:{ordinal})+)\.{re.escape(service)}(?![\w-])")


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
