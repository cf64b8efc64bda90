"""The containers and volumes that injection adds."""

from collections.abc import Mapping

from kubernetes.utils import parse_quantity

from warmstart_operator.api import names
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.settings import Settings

# Artifacts embed this path, so it is part of every key.
ENGINE_PATH = "/warmstart"
AGENT_COMMAND = ["python", "-m", "warmstart_agent"]
_HOME = "/var/lib/warmstart"
_TOKEN_FOLDER = "/var/run/warmstart"
_IMAGE_USER = 65532
_COUNTED = ("cpu", "memory")
_FALLBACK_LIMITS = {"cpu": "500m", "memory": "256Mi"}

ENGINE_MOUNT = {"name": names.VOLUME, "mountPath": ENGINE_PATH, "subPath": "shared"}
_TOKEN = {"serviceAccountToken": {"audience": names.AUDIENCE, "expirationSeconds": 3600, "path": "token"}}
VOLUMES: list[Json] = [
    {"name": names.VOLUME, "emptyDir": {}},
    {"name": names.TOKEN_VOLUME, "projected": {"sources": [_TOKEN]}},
]

# The next container starts when this ends: once the hook is in place, or after ten seconds. The copy is made only
# before the engine has ever run, since the engine could put a link in its way.
_POST_START = (
    f"cd {_HOME}; mkdir once && mkdir -p -m 777 shared && mkdir shared/bin && cp /bin/busybox shared/bin/; "
    "for _ in `seq 500`; do [ -p shared/bell ] && break; sleep 0.02; done; true"
)


def agent(spec: Json, engine: Json, settings: Settings, variables: Mapping[str, str]) -> Json:
    return {
        "name": names.AGENT,
        "image": settings.agent_image,
        "imagePullPolicy": settings.agent_pull_policy,
        "restartPolicy": "Always",
        "command": AGENT_COMMAND,
        "env": as_variables({"WARMSTART_HOME": _HOME, "WARMSTART_TOKEN_FILE": f"{_TOKEN_FOLDER}/token", **variables}),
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
            {"name": names.VOLUME, "mountPath": _HOME},
            {"name": names.TOKEN_VOLUME, "mountPath": _TOKEN_FOLDER, "readOnly": True},
        ],
    }


def recorder(spec: Json, engine: Json, settings: Settings) -> Json:
    """Notes the PYTHONPATH that the engine's image sets. It brings its own shell, since the image may have none."""
    return {
        "name": names.RECORDER,
        **{
            name: engine[name]
            for name in ("image", "imagePullPolicy", "envFrom", "securityContext")
            if engine.get(name)
        },
        "command": [
            f"{ENGINE_PATH}/bin/busybox",
            "sh",
            "-c",
            f'printf %s "$PYTHONPATH" >{ENGINE_PATH}/pythonpath; true',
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
    """Keeps the pod's QoS class, and has each limit that the engine has, which a ResourceQuota may demand."""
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
    return {} if known is None else {"runAsUser": known or _IMAGE_USER}
