"""What the webhook does to a pod, as a pure function to a JSON patch."""

from dataclasses import dataclass

from warmstart.errors import RefusedError
from warmstart.reasons import Reason
from warmstart_hook import layout
from warmstart_operator.api import names
from warmstart_operator.injection import sidecar
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.settings import Settings

_HOOK = f"{layout.ENGINE_PATH}/{layout.HOOK}"


@dataclass(frozen=True)
class Wiring:
    """How pods find the gateway."""

    settings: Settings
    ca_pem: str = ""
    # The Service's IP, for pods without the cluster's DNS.
    address: str = ""

    def variables(self, spec: Json) -> dict[str, str]:
        policy = spec.get("dnsPolicy") or "ClusterFirst"
        resolves = policy == "ClusterFirstWithHostNet" or (policy == "ClusterFirst" and not spec.get("hostNetwork"))
        host = self.settings.host if resolves or not self.address else self.address
        return {
            layout.GATEWAY_VARIABLE: f"https://{f'[{host}]' if ':' in host else host}{self.settings.port_suffix}",
            layout.GATEWAY_CA_VARIABLE: self.ca_pem,
        }


def inject(pod: Json, wiring: Wiring, wait_seconds: int) -> list[Json]:
    """Raises RefusedError for a pod that must be left alone."""
    spec = pod["spec"]
    if (at := _agent_index(spec)) is not None:
        return [*_rewire(spec, at, wiring), *_mark(pod)]
    index = pods.engine_index(pod)
    engine = spec["containers"][index]
    _check(spec, engine)
    env, hides_image = _environment(engine.get("env") or [], wait_seconds)
    # Kubernetes expands `$(…)` in a variable's value, so `$` is escaped as `$$`.
    variables = {**wiring.variables(spec), layout.ROLE_VARIABLE: pods.role(pod).replace("$", "$$")}
    added = [sidecar.agent(spec, engine, wiring.settings, variables)]
    if hides_image:
        added.append(sidecar.recorder(spec, engine, wiring.settings))
    return [
        _set("/spec/initContainers", [*added, *(spec.get("initContainers") or [])]),
        _set("/spec/volumes", [*(spec.get("volumes") or []), *sidecar.VOLUMES]),
        _set(f"/spec/containers/{index}/env", env),
        _set(f"/spec/containers/{index}/volumeMounts", [*(engine.get("volumeMounts") or []), sidecar.ENGINE_MOUNT]),
        *_mark(pod),
    ]


def skip(pod: Json, refusal: RefusedError) -> list[Json]:
    return _mark(pod, None if is_injected(pod) else refusal)


def is_injected(pod: Json) -> bool:
    return _agent_index(pod["spec"]) is not None


def _agent_index(spec: Json) -> int | None:
    for index, container in enumerate(spec.get("initContainers") or []):
        if container.get("name") == names.AGENT and container.get("command") == list(layout.AGENT_COMMAND):
            return index
    return None


def _check(spec: Json, engine: Json) -> None:
    if accelerator := pods.other_accelerator(engine):
        raise RefusedError(f"{accelerator} is not an NVIDIA or AMD GPU", Reason.UNKNOWN_ACCELERATOR)
    containers = {each.get("name") for each in (*spec["containers"], *(spec.get("initContainers") or []))}
    volumes = {volume.get("name") for volume in spec.get("volumes") or []}
    paths = [str(mount.get("mountPath")) for mount in engine.get("volumeMounts") or []]
    clashes = [
        *(f"the container {name}" for name in sorted(containers & {names.AGENT, names.RECORDER})),
        *(f"the volume {name}" for name in sorted(volumes & {names.VOLUME, names.TOKEN_VOLUME})),
        *(f"the mount {path}" for path in paths if f"{path}/".startswith(f"{layout.ENGINE_PATH}/")),
    ]
    if clashes:
        raise RefusedError(", ".join(clashes), Reason.NAME_CLASH)


def _environment(given: list[Json], wait_seconds: int) -> tuple[list[Json], bool]:
    """The engine's variables, and whether they now hide a PYTHONPATH that its image or `envFrom` may set."""
    ours = {layout.ROOT_VARIABLE: layout.ENGINE_PATH, layout.WAIT_VARIABLE: str(wait_seconds)}
    env = [each for each in given if each.get("name") not in ours] + sidecar.as_variables(ours)
    places = [index for index, each in enumerate(env) if each.get("name") == "PYTHONPATH"]
    if not places:
        return env + sidecar.as_variables({"PYTHONPATH": _HOOK}), True
    at = places[-1]
    if env[at].get("valueFrom"):
        moved = {**env[at], "name": layout.PYTHONPATH_VARIABLE}
        env[at : at + 1] = [moved, {"name": "PYTHONPATH", "value": f"{_HOOK}:$({layout.PYTHONPATH_VARIABLE})"}]
    else:
        env[at] = {"name": "PYTHONPATH", "value": ":".join(filter(None, (_HOOK, str(env[at].get("value") or ""))))}
    return env, False


def _rewire(spec: Json, at: int, wiring: Wiring) -> list[Json]:
    """Updates the gateway's URL and CA in a pod that is a copy of an injected one. All else stays as it is."""
    wanted, env = wiring.variables(spec), spec["initContainers"][at].get("env") or []
    fresh = [{"name": e["name"], "value": wanted[e["name"]]} if wanted.get(e.get("name")) else e for e in env]
    return [] if fresh == env else [_set(f"/spec/initContainers/{at}/env", fresh)]


def _mark(pod: Json, refusal: RefusedError | None = None) -> list[Json]:
    """Labels the pod as injected or not, and drops the annotations that it may have copied from another pod."""
    stale = (names.SKIPPED, names.SKIP_REASON, names.START, names.PUBLISHED)
    annotations = {name: value for name, value in pods.annotations(pod).items() if name not in stale}
    if refusal:
        annotations[names.SKIP_REASON] = refusal.reason.value
        annotations[names.SKIPPED] = f"{refusal.reason}: {refusal.reason.sentence(str(refusal))}"
    labels = {**pods.labels(pod), names.INJECTED: "false" if refusal else "true"}
    wanted = {"labels": labels, "annotations": annotations}
    return [_set(f"/metadata/{part}", value) for part, value in wanted.items() if value != dig(pod, "metadata", part)]


def _set(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
