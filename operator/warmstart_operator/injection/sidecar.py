"""The containers and volumes that injection adds."""

from collections.abc import Mapping

from kubernetes.utils import parse_quantity

from warmstart_hook import layout
from warmstart_operator.api import names
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.settings import Settings

_COUNTED = ("cpu", "memory")
_FALLBACK_LIMITS = {"cpu": "500m", "memory": "256Mi"}

ENGINE_MOUNT = {"name": names.VOLUME, "mountPath": layout.ENGINE_PATH, "subPath": layout.SHARED}
_TOKEN = {"serviceAccountToken": {"audience": names.AUDIENCE, "expirationSeconds": 3600, "path": layout.TOKEN_FILE}}
VOLUMES: list[Json] = [
    {"name": names.VOLUME, "emptyDir": {}},
    {"name": names.TOKEN_VOLUME, "projected": {"sources": [_TOKEN]}},
]

# The kubelet starts the next container when this ends: once the hook is in place, or after ten seconds. The shell is
# copied only before the engine has ever run, since the engine could replace its folder with a symlink.
_BIN = f"{layout.SHARED}/{layout.BIN}"
_POST_START = (
    f"cd {layout.AGENT_HOME}; mkdir {layout.ONCE} && mkdir -p -m 777 {layout.SHARED} && mkdir {_BIN} && "
    f"cp {layout.AGENT_BUSYBOX} {_BIN}/; "
    f"for _ in `seq 500`; do [ -p {layout.SHARED}/{layout.WAKE_PIPE} ] && break; sleep 0.02; done; true"
)


def agent(spec: Json, engine: Json, settings: Settings, variables: Mapping[str, str]) -> Json:
    token = f"{layout.TOKEN_FOLDER}/{layout.TOKEN_FILE}"
    places = {layout.HOME_VARIABLE: layout.AGENT_HOME, layout.TOKEN_FILE_VARIABLE: token}
    return {
        "name": names.AGENT,
        "image": settings.agent_image,
        "imagePullPolicy": settings.agent_pull_policy,
        "restartPolicy": "Always",
        "command": list(layout.AGENT_COMMAND),
        "env": as_variables({**places, **variables, **layout.AGENT_VARIABLES}),
        "lifecycle": {"postStart": {"exec": {"command": ["/bin/sh", "-c", _POST_START]}}},
        "resources": _resources(spec, engine, settings.agent_resources),
        "securityContext": {
            **_user(spec, engine),
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            {"name": names.VOLUME, "mountPath": layout.AGENT_HOME},
            {"name": names.TOKEN_VOLUME, "mountPath": layout.TOKEN_FOLDER, "readOnly": True},
        ],
    }


def recorder(spec: Json, engine: Json, settings: Settings) -> Json:
    """Records the PYTHONPATH that the engine's image sets. It uses the agent's shell, as the image may have none."""
    return {
        "name": names.RECORDER,
        **{
            name: engine[name]
            for name in ("image", "imagePullPolicy", "envFrom", "securityContext")
            if engine.get(name)
        },
        "command": [
            f"{layout.ENGINE_PATH}/{layout.BIN}/{layout.BUSYBOX}",
            "sh",
            "-c",
            f'printf %s "$PYTHONPATH" >{layout.ENGINE_PATH}/{layout.PYTHONPATH}; true',
        ],
        "env": as_variables({"NVIDIA_VISIBLE_DEVICES": "void"}),
        "workingDir": "/",
        "resources": _resources(spec, engine, settings.agent_resources),
        "volumeMounts": [ENGINE_MOUNT],
    }


def as_variables(values: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items() if value]


def qos_class(spec: Json) -> str:
    containers = [*spec["containers"], *(spec.get("initContainers") or [])]
    pairs = [
        (_amount(container, "requests", name), _amount(container, "limits", name))
        for container in containers
        for name in _COUNTED
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(limit and request in (None, limit) for request, limit in pairs) else "Burstable"


def _amount(container: Json, kind: str, name: str) -> object:
    given = dig(container, "resources", kind, name)
    try:
        return None if given is None else parse_quantity(given)
    except ValueError:
        return given  # A placeholder in a template.


def _resources(spec: Json, engine: Json, wanted: Json) -> Json:
    """Keeps the pod's QoS class. Sets each limit that the engine sets, since a ResourceQuota may demand it."""
    qos = qos_class(spec)
    if qos == "BestEffort" or spec.get("resources"):
        return {}
    limited = {name: _FALLBACK_LIMITS[name] for name in _COUNTED if dig(engine, "resources", "limits", name)}
    requests, limits = wanted.get("requests") or {}, wanted.get("limits") or {}
    for name, fallback in limited.items():
        limits = {name: max(fallback, requests.get(name, fallback), key=parse_quantity), **limits}
    return {"requests": limits if qos == "Guaranteed" else requests, "limits": limits}


def _user(spec: Json, engine: Json) -> Json:
    """The engine's user where that is known, so that its files are readable, but never root."""
    users = [dig(owner, "securityContext", "runAsUser") for owner in (engine, spec)]
    known = next((user for user in users if user is not None), None)
    return {} if known is None else {"runAsUser": known or layout.AGENT_USER}
