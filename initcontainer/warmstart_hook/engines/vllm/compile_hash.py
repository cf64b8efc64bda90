"""Chooses the variables that count in our key and in vLLM's own cache hash. A hit needs both to be the same."""

from __future__ import annotations

import copy
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from warmstart_hook.identify import flattening, machine
from warmstart_hook.identify.flattening import matcher

# Some releases take these into their hash, and so never hit in a new pod.
_PER_POD = (
    *machine.PER_POD_VARIABLES,
    "VLLM_DP_RANK*",
    "VLLM_CONFIG_ROOT",
    "VLLM_XLA_CACHE_PATH",
    "VLLM_RAY_BUNDLE_INDICES",
    "VLLM_GPU_NIC_PCIE_MAPPING",
    "VLLM_USAGE_SOURCE",
    "*_SHM_BUFFER_NAME",
    "MOONCAKE_PREFERRED_SEGMENT",
    "VLLM_RAY_DP_PLACEMENT_NODE_IPS",
)
# vLLM declares these as credentials. They are left out even if unset, so that pods with and without one share a cache.
_CREDENTIALS = (
    "VLLM_API_KEY",
    "S3_ACCESS_KEY_ID",
    "S3_SECRET_ACCESS_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_ACCOUNT_KEY",
)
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
# vLLM does not declare these, but sets them itself, has them in its images, or no longer reads them.
_KNOWN_UNDECLARED = matcher(["VLLM_CACHE_ROOT", "VLLM_DIST_IDENT", "VLLM_BUILD_*", "VLLM_IMAGE_TAG", "VLLM_USE_V1"])
_ADDITIONAL = "config.additional_config."


def variables() -> dict[str, str]:
    """The `env.*` factors of vLLM's own variables. One that it does not declare may be a plugin's."""
    envs = sys.modules["vllm.envs"]
    declared = getattr(envs, "environment_variables", {})
    given = {name: value for name, value in os.environ.items() if name.startswith("VLLM_")}
    if "compile_factors" in vars(envs):
        own = envs.compile_factors()
    else:
        own = {name: value for name, value in given.items() if name in declared and not _IRRELEVANT.match(name)}
    undeclared = {
        name: value for name, value in given.items() if name not in declared and not _KNOWN_UNDECLARED.match(name)
    }
    switches = {name: value for name, value in undeclared.items() if machine.is_switch(value)}
    return {
        **flattening.variables({**_without_per_pod(undeclared, []), **switches}),
        **flattening.settings("env", _without_per_pod(own, []), are_declared=True),
    }


def stabilize(config: Any, ignored_factors: list[str]) -> None:
    """Removes from vLLM's own hash all that our key leaves out, so that vLLM finds a restored cache."""
    envs: Any = sys.modules["vllm.envs"]
    original = vars(envs).get("compile_factors")
    if original:
        chosen = [pattern[len("env.") :] for pattern in ignored_factors if pattern.startswith("env.")]
        envs.compile_factors = lambda: _without_per_pod(original(), chosen)
    additional, ignored = (
        getattr(config, "additional_config", None),
        matcher([*ignored_factors, *(each + ".*" for each in ignored_factors)]),
    )
    if isinstance(additional, dict) and _without(additional, _ADDITIONAL, ignored) != additional:
        for name in {"compute_hash", "compile_factors"} & set(vars(type(config))):
            setattr(type(config), name, _ignoring(ignored, getattr(type(config), name)))


def _without_per_pod(found: dict[str, Any], ignored: list[str]) -> dict[str, Any]:
    left_out = matcher([*_PER_POD, *_CREDENTIALS, *ignored])
    return {name: value for name, value in found.items() if not left_out.match(name)}


def _without(settings: dict[Any, Any], prefix: str, ignored: re.Pattern[str]) -> dict[Any, Any]:
    return {
        name: _without(value, f"{prefix}{name}.", ignored) if isinstance(value, dict) else value
        for name, value in settings.items()
        if not ignored.match(f"{prefix}{name}")
    }


def _ignoring(ignored: re.Pattern[str], method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def on_a_copy(config: Any, *arguments: Any, **options: Any) -> Any:
        filtered = copy.copy(config)
        vars(filtered).update(additional_config=_without(config.additional_config, _ADDITIONAL, ignored))
        return method(filtered, *arguments, **options)

    return on_a_copy
