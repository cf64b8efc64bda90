"""The variables that injection sets in the engine's container."""

from warmstart_hook import layout
from warmstart_operator.injection import sidecar
from warmstart_operator.kube.client import Json

_HOOK = f"{layout.ENGINE_PATH}/{layout.HOOK}"
_MOVED = {"name": "PYTHONPATH", "value": f"{_HOOK}:$({layout.PYTHONPATH_VARIABLE})"}


def with_hook(given: list[Json], wait_seconds: int) -> tuple[list[Json], bool]:
    """The engine's variables, and whether they now hide a PYTHONPATH that its image or `envFrom` may set."""
    ours = {layout.ROOT_VARIABLE: layout.ENGINE_PATH, layout.WAIT_VARIABLE: str(wait_seconds)}
    env = [each for each in given if each.get("name") not in ours] + sidecar.as_variables(ours)
    at = _last(env, "PYTHONPATH")
    if at is None:
        return env + sidecar.as_variables({"PYTHONPATH": _HOOK}), True
    if env[at].get("valueFrom"):
        env[at : at + 1] = [{**env[at], "name": layout.PYTHONPATH_VARIABLE}, _MOVED]
    else:
        env[at] = {"name": "PYTHONPATH", "value": ":".join(filter(None, (_HOOK, str(env[at].get("value") or ""))))}
    return env, False


def without_hook(given: list[Json], hid_image: bool) -> list[Json]:
    """Undoes `with_hook`. If another webhook has extended PYTHONPATH since, its entries stay."""
    env = [each for each in given if each.get("name") not in (layout.ROOT_VARIABLE, layout.WAIT_VARIABLE)]
    at, moved = _last(env, "PYTHONPATH"), _last(env, layout.PYTHONPATH_VARIABLE)
    if at is None or env[at].get("valueFrom"):
        return env
    if env[at] == _MOVED and moved is not None:
        env[at] = {**env[moved], "name": "PYTHONPATH"}
        del env[moved]
        return env
    rest = ":".join(entry for entry in str(env[at].get("value") or "").split(":") if entry != _HOOK)
    env[at : at + 1] = [{"name": "PYTHONPATH", "value": rest}] if rest or not hid_image else []
    return env


def _last(env: list[Json], name: str) -> int | None:
    return max((index for index, each in enumerate(env) if each.get("name") == name), default=None)
