"""Applies the patches to vLLM's modules as they are imported."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from typing import Any

from warmstart_hook import layout, start
from warmstart_hook.cache import environment
from warmstart_hook.engines.vllm import api_server, key_factors, patch_points, worker_steps
from warmstart_hook.factors import builds
from warmstart_hook.start import harmless


def before_vllm(root: str, module: Any) -> None:
    with start.or_stand_aside():
        start.launch(root)


def patch(root: str, module: Any) -> None:
    for name, apply in _PATCHES.items():
        if getattr(vars(module).get(name), "__module__", None) == module.__name__:
            apply(root, module)


def _on_arguments(root: str, module: Any) -> None:
    """An engine is about to be made. If no worker could report it, that is said here."""
    if patch_points.missing(key_factors.package(), (patch_points.WORKER,)):
        _stand_aside(root, patch_points.WORKER)
    else:
        builds.measure_ahead(os.path.join(root, layout.BUILDS))


def _on_worker(root: str, module: Any) -> None:
    wrapper = getattr(module, patch_points.WORKER)
    if hasattr(wrapper, "init_device"):
        wrapper.init_device = worker_steps.joining(root, wrapper.init_device)
    else:
        _stand_aside(root, f"{patch_points.WORKER}.init_device")


def _stand_aside(root: str, lacking: str) -> None:
    detail = f"vLLM {key_factors.release()} has no {lacking}"
    start.Worker(root, {"skip": "unknown-engine", "detail": detail}, time.time())


def _on_ray_variables(root: str, module: Any) -> None:
    """vLLM copies the driver's variables to Ray workers, where a pod that was not injected lacks our folders."""
    module.RAY_NON_CARRY_OVER_ENV_VARS.update(environment.own_variables())


def _preceding(name: str, action: Callable[..., None]) -> Callable[[str, Any], None]:
    """A patch that calls `action` with the root and the function's own arguments, before the function."""

    def apply(root: str, module: Any) -> None:
        original = getattr(module, name)

        @functools.wraps(original)
        def both(*arguments: Any, **options: Any) -> Any:
            with harmless(f"follow {name}"):
                action(root, *arguments, **options)
            return original(*arguments, **options)

        setattr(module, name, both)

    return apply


_PATCHES: dict[str, Callable[[str, Any], None]] = {
    patch_points.ARGUMENTS: _on_arguments,
    patch_points.WORKER: _on_worker,
    patch_points.RAY_VARIABLES: _on_ray_variables,
    **{
        name: _preceding(name, action)
        for name, action in (
            (patch_points.WEIGHTS, worker_steps.on_weights),
            (patch_points.SERVE_COMMAND, api_server.on_serve_command),
            (patch_points.SERVER_SETUP, api_server.on_server_setup),
            (patch_points.SERVE_HTTP, api_server.on_serve_http),
        )
    },
}
