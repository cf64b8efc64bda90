"""The containers and volumes that injection adds."""

from collections.abc import Mapping

from warmstart_hook import layout
from warmstart_operator.api import names
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.kube.resources import amounts
from warmstart_operator.settings import Settings

ENGINE_MOUNT = {"name": names.VOLUME, "mountPath": layout.ENGINE_PATH, "subPath": layout.SHARED}
_TOKEN = {"serviceAccountToken": {"audience": names.AUDIENCE, "expirationSeconds": 3600, "path": layout.TOKEN_FILE}}
VOLUMES: list[Json] = [
    {"name": names.VOLUME, "emptyDir": {}},
    {"name": names.TOKEN_VOLUME, "projected": {"sources": [_TOKEN]}},
]
# In memory, since a node may mount the other emptyDirs noexec.
SHELL_VOLUME = {"name": names.SHELL_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}
SHELL_MOUNT = {"name": names.SHELL_VOLUME, "mountPath": layout.SHELL_FOLDER}

# The kubelet starts the next container when this ends: once the hook is in place, or after ten seconds.
_POST_START = (
    f"cd {layout.AGENT_HOME}; mkdir {layout.ONCE} && mkdir -p -m 777 {layout.SHARED}; "
    f"[ -d {layout.SHELL_FOLDER} ] && cp {layout.AGENT_BUSYBOX} {layout.SHELL_FOLDER}/; "
    f"for _ in `seq 500`; do [ -p {layout.SHARED}/{layout.WAKE_PIPE} ] && break; sleep 0.02; done; true"
)


def agent(spec: Json, engine: Json, settings: Settings, variables: Mapping[str, str], resources: Json) -> Json:
    token = f"{layout.TOKEN_FOLDER}/{layout.TOKEN_FILE}"
    places = {layout.HOME_VARIABLE: layout.AGENT_HOME, layout.TOKEN_FILE_VARIABLE: token}
    return {
        "name": names.AGENT,
        "image": settings.agent_image,
        "imagePullPolicy": settings.agent_pull_policy,
        "restartPolicy": "Always",
        "command": list(layout.AGENT_COMMAND),
        "env": [
            *as_variables({**places, **variables, **layout.AGENT_VARIABLES}),
            *_memory_limit(resources, settings),
            *settings.agent_env,
        ],
        "lifecycle": {"postStart": {"exec": {"command": ["/bin/sh", "-c", _POST_START]}}},
        "resources": resources,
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


def recorder(engine: Json, resources: Json) -> Json:
    """Records the PYTHONPATH that the engine's image sets. It uses the agent's shell, as the image may have none."""
    return {
        "name": names.RECORDER,
        **{
            name: engine[name]
            for name in ("image", "imagePullPolicy", "envFrom", "securityContext")
            if engine.get(name)
        },
        "command": [
            f"{layout.SHELL_FOLDER}/busybox",
            "sh",
            "-c",
            f'printf %s "$PYTHONPATH" >{layout.ENGINE_PATH}/{layout.PYTHONPATH}; true',
        ],
        "env": as_variables({"NVIDIA_VISIBLE_DEVICES": "void"}),
        "workingDir": "/",
        "resources": resources,
        "volumeMounts": [ENGINE_MOUNT, SHELL_MOUNT],
    }


def as_variables(values: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items() if value]


def _memory_limit(resources: Json, settings: Settings) -> list[Json]:
    if dig(resources, "limits", "memory"):
        return [{"name": layout.MEMORY_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]
    usual = amounts(settings.agent_resources.get("limits")).get("memory")
    return as_variables({layout.MEMORY_VARIABLE: str(int(usual)) if usual else ""})


def _user(spec: Json, engine: Json) -> Json:
    """The engine's user where that is known, so that its files are readable, but never root."""
    users = [dig(owner, "securityContext", "runAsUser") for owner in (engine, spec)]
    known = next((user for user in users if user is not None), None)
    return {} if known is None else {"runAsUser": known or layout.AGENT_USER}
