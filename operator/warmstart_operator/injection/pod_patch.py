"""What the webhook does to a pod, as a pure function to a JSON patch."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile

from warmstart.errors import RefusedError
from warmstart.policy import Limits
from warmstart.reasons import Reason
from warmstart_hook import layout
from warmstart_operator.api import names
from warmstart_operator.injection import engine_env, fit, sidecar, sizing
from warmstart_operator.injection.fit import NamespaceLimits
from warmstart_operator.injection.sizing import Size
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, dig
from warmstart_operator.settings import Settings

_CONTAINERS = {names.AGENT, names.RECORDER}
_VOLUMES = {names.VOLUME, names.TOKEN_VOLUME, names.SHELL_VOLUME}
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane")
_STOPS_THE_POD = (Reason.DOES_NOT_FIT, Reason.INJECTION_PAUSED)
# The cluster autoscaler keeps a node whose pod has an emptyDir on disk, unless this annotation lists it.
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_CACHE_BYTES = Limits().max_bytes
_NO_LIMITS = NamespaceLimits()


@dataclass(frozen=True)
class GatewayAddress:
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
            layout.GATEWAY_NAME_VARIABLE: "" if host == self.settings.host else self.settings.host,
        }


def inject(
    pod: Json,
    gateway: GatewayAddress,
    wait_seconds: int,
    cache_bytes: int = _CACHE_BYTES,
    limits: NamespaceLimits = _NO_LIMITS,
) -> list[Json]:
    """Returns the patch that adds the agent. Raises RefusedError for a pod that must be left alone."""
    spec = pod["spec"]
    if (at := _agent_index(spec)) is not None:  # It is a copy, or other webhooks have changed it since.
        if spec["initContainers"][at].get("restartPolicy") != "Always":
            raise RefusedError("", Reason.SIDECAR_STRIPPED)
        if why := fit.obstacle(without_agent(spec), spec, limits):
            raise RefusedError(why, Reason.DOES_NOT_FIT)
        return [*_rewire(spec, at, gateway), *_mark(pod)]
    engine = pods.choose_engine(pod)
    _check(spec, engine)
    for size in sizing.sizes(pod, engine, gateway.settings.agent_resources, cache_bytes, limits):
        injected = _with_agent(pod, engine, gateway, wait_seconds, size)
        if not (why := fit.obstacle(spec, injected, limits)):
            return [*_changes(spec, injected), *_mark(pod)]
    if "ephemeral-storage" in why:
        why += "; the agent needs twice the CompileCache's `limits.maxBytes`"
    raise RefusedError(why, Reason.DOES_NOT_FIT)


def skip(pod: Json, refusal: RefusedError) -> list[Json]:
    """Returns the patch that says why the pod gets no agent.

    An agent that is there already stays, unless it would keep the pod from running.
    """
    spec = pod["spec"]
    if (at := _agent_index(spec)) is None:
        return _mark(pod, refusal)
    if spec["initContainers"][at].get("restartPolicy") == "Always" and refusal.reason not in _STOPS_THE_POD:
        return _mark(pod)
    plain = without_agent(spec)
    return [*_changes(spec, plain), *_mark(pod, refusal)]


def _with_agent(pod: Json, engine: Json, gateway: GatewayAddress, wait_seconds: int, size: Size) -> Json:
    spec = pod["spec"]
    own = spec.get("initContainers") or []
    env, hides_image = engine_env.with_hook(engine.get("env") or [], wait_seconds)
    # Kubernetes expands `$(…)` in a variable's value, so `$` is escaped as `$$`.
    variables = {**gateway.variables(spec), layout.ROLE_VARIABLE: pods.role(pod).replace("$", "$$")}
    added, volumes = [sidecar.agent(spec, engine, gateway.settings, variables, size.agent)], [*sidecar.VOLUMES]
    if hides_image:
        added[0]["volumeMounts"].append(sidecar.SHELL_MOUNT)
        added.append(sidecar.recorder(engine, size.recorder))
        volumes.append(sidecar.SHELL_VOLUME)
    # Behind a mesh's proxy, the agent has a network from its start to its end.
    earlier = takewhile(lambda each: each is not engine, own)
    at = max((place + 1 for place, each in enumerate(earlier) if each.get("name") in _MESH_PROXIES), default=0)
    hooked = {**engine, "env": env, "volumeMounts": [*(engine.get("volumeMounts") or []), sidecar.ENGINE_MOUNT]}
    secrets = spec.get("imagePullSecrets") or []
    more = [{"name": name} for name in gateway.settings.agent_pull_secrets if {"name": name} not in secrets]
    return {
        **spec,
        "containers": _replaced(spec["containers"], engine, hooked),
        "initContainers": _replaced([*own[:at], *added, *own[at:]], engine, hooked),
        "volumes": [*(spec.get("volumes") or []), *volumes],
        **({"imagePullSecrets": [*secrets, *more]} if more else {}),
    }


def without_agent(spec: Json) -> Json:
    def others(items: list[Json] | None, ours: Collection[str]) -> list[Json]:
        return [each for each in items or [] if each.get("name") not in ours]

    engine, hid_image = pods.engine({"spec": spec}), any(c["name"] == names.RECORDER for c in spec["initContainers"])
    plain = {
        **engine,
        "env": engine_env.without_hook(engine.get("env") or [], hid_image),
        "volumeMounts": others(engine.get("volumeMounts"), _VOLUMES),
    }
    return {
        **spec,
        "containers": _replaced(spec["containers"], engine, plain),
        "initContainers": _replaced(others(spec["initContainers"], _CONTAINERS), engine, plain),
        "volumes": others(spec.get("volumes"), _VOLUMES),
    }


def _replaced(containers: list[Json], old: Json, new: Json) -> list[Json]:
    return [new if each is old else each for each in containers]


def _changes(before: Json, after: Json) -> list[Json]:
    places = [("/spec", before, {**after, "containers": before["containers"]})]
    pairs = zip(before["containers"], after["containers"], strict=True)
    places += [(f"/spec/containers/{index}", old, new) for index, (old, new) in enumerate(pairs)]
    return [
        _set(f"{path}/{name}", new[name]) for path, old, new in places for name in new if new[name] != old.get(name)
    ]


def _agent_index(spec: Json) -> int | None:
    for index, container in enumerate(spec.get("initContainers") or []):
        mounts = [mount.get("mountPath") for mount in container.get("volumeMounts") or []]
        if container.get("name") == names.AGENT and layout.AGENT_HOME in mounts:
            return index
    return None


def _check(spec: Json, engine: Json) -> None:
    if accelerator := pods.other_accelerator(engine):
        raise RefusedError(f"{accelerator} is not an NVIDIA or AMD GPU", Reason.UNKNOWN_ACCELERATOR)
    containers = {each.get("name") for each in (*spec["containers"], *(spec.get("initContainers") or []))}
    volumes = {volume.get("name") for volume in spec.get("volumes") or []}
    paths = [str(mount.get("mountPath")) for mount in engine.get("volumeMounts") or []]
    clashes = [
        *(f"the container {name}" for name in sorted(containers & _CONTAINERS)),
        *(f"the volume {name}" for name in sorted(volumes & _VOLUMES)),
        *(f"the mount {path}" for path in paths if f"{path}/".startswith(f"{layout.ENGINE_PATH}/")),
    ]
    if clashes:
        raise RefusedError(", ".join(clashes), Reason.NAME_CLASH)


def _rewire(spec: Json, at: int, gateway: GatewayAddress) -> list[Json]:
    """Updates the gateway's URL and CA in a pod that is a copy of an injected one. All else stays as it is."""
    wanted, env = gateway.variables(spec), spec["initContainers"][at].get("env") or []
    fresh = [{"name": e["name"], "value": wanted[e["name"]]} if wanted.get(e.get("name")) else e for e in env]
    return [] if fresh == env else [_set(f"/spec/initContainers/{at}/env", fresh)]


def _mark(pod: Json, refusal: RefusedError | None = None) -> list[Json]:
    """Labels the pod as injected or not, and drops the annotations that it may have copied from another pod."""
    stale = (names.SKIPPED, names.SKIP_REASON, *names.REPORTED)
    annotations = {name: value for name, value in pods.annotations(pod).items() if name not in stale}
    listed = [name for name in str(annotations.get(_SAFE_TO_EVICT) or "").split(",") if name]
    if not refusal and names.VOLUME not in listed:
        annotations[_SAFE_TO_EVICT] = ",".join([*listed, names.VOLUME])
    if refusal:
        annotations[names.SKIP_REASON] = refusal.reason.value
        annotations[names.SKIPPED] = f"{refusal.reason}: {refusal.reason.sentence(str(refusal))}"
    labels = {**pods.labels(pod), names.INJECTED: "false" if refusal else "true"}
    wanted = {"labels": labels, "annotations": annotations}
    return [_set(f"/metadata/{part}", value) for part, value in wanted.items() if value != dig(pod, "metadata", part)]


def _set(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
