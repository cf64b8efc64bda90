"""Which of vLLM's variables count, in our key and in vLLM's own hash. A cache loads only if both repeat."""

from __future__ import annotations

import copy
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from warmstart_hook import redaction
from warmstart_hook.factors import machine
from warmstart_hook.factors.flattening import matcher

# Some releases take these into their hash, and so never hit in a new pod.
_PER_POD = (
    *machine.PER_POD_VARIABLES,
    "VLLM_API_KEY",
    "VLLM_DP_RANK*",
    "VLLM_CONFIG_ROOT",
    "VLLM_XLA_CACHE_PATH",
    "VLLM_RAY_BUNDLE_INDICES",
    "VLLM_GPU_NIC_PCIE_MAPPING",
    "VLLM_USAGE_SOURCE",
    "*_SHM_BUFFER_NAME",
)
# Per pod too. Stored keys hold them, so they count as if they were not set.
_DEFAULTS = {"MOONCAKE_PREFERRED_SEGMENT": None, "VLLM_RAY_DP_PLACEMENT_NODE_IPS": ""}
# Before 0.12 vLLM has no list of the variables that do not matter.
_IRRELEVANT = matcher(
    [
        "VLLM_CACHE_ROOT",
        "VLLM_ASSETS_CACHE",
        "VLLM_RPC_BASE_PATH",
        "VLLM_*LOG*",
        "VLLM_*USAGE*",
        "*_TIMEOUT*",
        "*_TRACK",
    ]
)
# vLLM does not declare these, but sets them itself, has them in its images, or has retired them for good.
_NO_SWITCHES = matcher(["VLLM_CACHE_ROOT", "VLLM_DIST_IDENT", "VLLM_BUILD_*", "VLLM_IMAGE_TAG", "VLLM_USE_V1"])
_SWITCH = re.compile(r"(?i)[01]|true|false|on|off")
_ADDITIONAL = "config.additional_config."


def variables() -> dict[str, Any]:
    """The variables that enter the key."""
    envs = sys.modules["vllm.envs"]
    declared = getattr(envs, "environment_variables", {})
    given = {name: value for name, value in os.environ.items() if name.startswith("VLLM_")}
    if "compile_factors" in vars(envs):
        own = envs.compile_factors()
    else:
        own = {name: value for name, value in given.items() if name in declared and not _IRRELEVANT.match(name)}
    undeclared = {name: value for name, value in given.items() if name not in declared and not _NO_SWITCHES.match(name)}
    # A switch is no address and no secret, whatever its name. Any other text may hold a secret.
    switches = {name: value for name, value in undeclared.items() if _SWITCH.fullmatch(value)}
    texts = {name: _digest(value) for name, value in _steady(undeclared, []).items()}
    return {**texts, **switches, **_steady(own, [])}


def steady(config: Any, ignored_factors: list[str]) -> None:
    """Takes out of vLLM's own hash what our key leaves out."""
    envs: Any = sys.modules["vllm.envs"]
    original = vars(envs).get("compile_factors")
    if original:
        chosen = [pattern[len("env.") :] for pattern in ignored_factors if pattern.startswith("env.")]
        envs.compile_factors = lambda: _steady(original(), chosen)
    additional, ignored = getattr(config, "additional_config", None), matcher(ignored_factors)
    if isinstance(additional, dict) and _without(additional, _ADDITIONAL, ignored) != additional:
        for name in {"compute_hash", "compile_factors"} & set(vars(type(config))):
            setattr(type(config), name, _blind_to(ignored, getattr(type(config), name)))


def _steady(found: dict[str, Any], ignored: list[str]) -> dict[str, Any]:
    left_out = matcher([*_PER_POD, *ignored])
    # A secret's name goes whether or not it is set, or a pod with a key would miss the cache of one without.
    return {
        name: _DEFAULTS.get(name, value)
        for name, value in found.items()
        if not left_out.match(name) and not redaction.is_secret(name, "x")
    }


def _digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _without(settings: dict[Any, Any], prefix: str, ignored: re.Pattern[str]) -> dict[Any, Any]:
    return {
        name: _without(value, f"{prefix}{name}.", ignored) if isinstance(value, dict) else value
        for name, value in settings.items()
        if not ignored.match(f"{prefix}{name}")
    }


def _blind_to(ignored: re.Pattern[str], method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def on_a_copy(config: Any, *arguments: Any, **options: Any) -> Any:
        twin = copy.copy(config)
        vars(twin).update(additional_config=_without(config.additional_config, _ADDITIONAL, ignored))
        return method(twin, *arguments, **options)

    return on_a_copy
