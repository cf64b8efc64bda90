"""Applies the patches to vLLM's modules as they are imported."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from warmstart_hook import launching, start
from warmstart_hook.adapter import SkipError
from warmstart_hook.cache import environment
from warmstart_hook.engines.vllm import api_server, engine_info, patch_points, worker
from warmstart_hook.launching import warn_on_error


def apply(root: str, module: Any) -> None:
    for name, patch in _PATCHES.items():
        if getattr(vars(module).get(name), "__module__", None) == module.__name__:
            patch_points.patched.add(name)
            patch(root, module)


def _on_arguments(root: str, module: Any) -> None:
    """Begins to hash the code, or reports that this release's workers cannot be patched."""
    if engine_info.missing(patch_points.WORKER):
        _skip(root, patch_points.WORKER)
    else:
        launching.begin_hashing(root)


def _on_worker(root: str, module: Any) -> None:
    wrapper = getattr(module, patch_points.WORKER)
    if hasattr(wrapper, "init_device"):
        wrapper.init_device = worker.wrap_init_device(root, wrapper.init_device)
        launching.begin_hashing(root)
    else:
        _skip(root, f"{patch_points.WORKER}.init_device")


def _on_serve_http(root: str, module: Any) -> None:
    setattr(module, patch_points.SERVE_HTTP, api_server.wrap_serve_http(root, getattr(module, patch_points.SERVE_HTTP)))


def _skip(root: str, missing: str) -> None:
    with launching.skip_on_error():
        start.Worker(root, SkipError("unknown-engine", f"{engine_info.release()} has no {missing}"))


def _on_ray_variables(root: str, module: Any) -> None:
    """vLLM copies the driver's variables to Ray workers, where a pod that was not injected lacks our folders."""
    module.RAY_NON_CARRY_OVER_ENV_VARS.update(environment.own_variables())


def _call_before(name: str, action: Callable[..., None]) -> Callable[[str, Any], None]:
    """A patch that calls `action` with the root and the function's own arguments, before the function."""

    def patch(root: str, module: Any) -> None:
        original = getattr(module, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            with warn_on_error(f"handle the call of {name}"):
                action(root, *arguments, **options)
            return original(*arguments, **options)

        setattr(module, name, wrapper)

    return patch


_PATCHES: dict[str, Callable[[str, Any], None]] = {
    patch_points.ARGUMENTS: _on_arguments,
    patch_points.WORKER: _on_worker,
    patch_points.SERVE_HTTP: _on_serve_http,
    patch_points.RAY_VARIABLES: _on_ray_variables,
    **{
        name: _call_before(name, action)
        for name, action in (
            (patch_points.WEIGHTS, worker.on_weights),
            (patch_points.SERVE_COMMAND, api_server.on_serve_command),
            (patch_points.SERVER_SETUP, api_server.on_server_setup),
        )
    },
}
