"""How a manifest shows an engine that the hook patches. Pure functions."""

import re
from typing import NamedTuple

from warmstart_operator.kube.client import Json


class _Signs(NamedTuple):
    # It is in the names of its images, and containers are called so.
    name: str
    # Regular expressions for the commands that run it, and for the flags and variables that name a server's leader.
    command: str
    leader: str


_ENGINES = (
    _Signs(
        "vllm",
        r"\bvllm\s+(serve|run-batch)\b|\bvllm\.entrypoints\b|\bdynamo\.vllm\b",
        r"master[-_]addr|data[-_]parallel[-_]address|(?<!\S)-dpa|\bVLLM_DP_MASTER_IP",
    ),
    _Signs(
        "sglang",
        r"\bsglang\s+serve\b|\bsglang(_router)?\.launch_server\b|\bdynamo\.sglang\b",
        r"(?:dist|nccl)[-_]init(?:[-_]addr)?|\bSGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE(?=\W+tcp)|\bMASTER_ADDR",
    ),
)
LEADER_SETTING = "|".join(each.leader for each in _ENGINES)
# With any of these an engine offers itself to a router or to serving pods.
REGISTERS = re.compile(r"\bdynamo\.(vllm|sglang)\b|encoder[-_]register[-_]urls|decoupled[-_]spec[-_]connect")
_ROUTER_COMMAND = re.compile(r"\b(sglang|vllm)[-_]router\b|\bsgl-model-gateway\b")
_USUAL_CONTAINERS = ("kserve-container", "main", "modelserver", "ome-container", *(each.name for each in _ENGINES))


def is_run_by(container: Json) -> bool:
    return any(re.search(each.command, _command(container)) for each in _ENGINES)


def is_named_by(container: Json) -> bool:
    is_named = (
        any(each.name in _image_name(container) for each in _ENGINES) or container.get("name") in _USUAL_CONTAINERS
    )
    return is_named and not _is_router(container)


def may_be_in_image(container: Json) -> bool:
    return any(each.name in str(container.get("image")) for each in _ENGINES) and not _is_router(container)


def _is_router(container: Json) -> bool:
    """The engines' routers are named after them, and may run from their images."""
    return bool(re.search("router|gateway", _image_name(container)) or _ROUTER_COMMAND.search(_command(container)))


def _command(container: Json) -> str:
    return " ".join(map(str, [*(container.get("command") or []), *(container.get("args") or [])]))


def _image_name(container: Json) -> str:
    return str(container.get("image") or "").rpartition("/")[2]
