"""The patches for vLLM's modules."""

from __future__ import annotations

from typing import Any

from warmstart_hook import launching
from warmstart_hook.cache import environment
from warmstart_hook.engines.vllm import api_server, engine_info, patch_points, worker
from warmstart_hook.patching import patches


def _on_arguments(root: str, module: Any) -> None:
    """Begins to hash the code, or reports that this release's workers cannot be patched."""
    if engine_info.missing(patch_points.WORKER):
        patches.skip(root, patch_points.PACKAGE, patch_points.WORKER)
    else:
        launching.begin_hashing(root)


def _on_worker(root: str, module: Any) -> None:
    wrapper = getattr(module, patch_points.WORKER)
    if hasattr(wrapper, "init_device"):
        wrapper.init_device = worker.wrap_init_device(root, wrapper.init_device)
        launching.begin_hashing(root)
    else:
        patches.skip(root, patch_points.PACKAGE, f"{patch_points.WORKER}.init_device")


def _on_serve_http(root: str, module: Any) -> None:
    setattr(module, patch_points.SERVE_HTTP, api_server.wrap_serve_http(root, getattr(module, patch_points.SERVE_HTTP)))


def _on_ray_variables(root: str, module: Any) -> None:
    """vLLM copies the driver's variables to Ray workers, where a pod that was not injected lacks our folders."""
    module.RAY_NON_CARRY_OVER_ENV_VARS.update(environment.own_variables())


PATCHES: dict[str, patches.Patch] = {
    patch_points.ARGUMENTS: _on_arguments,
    patch_points.WORKER: _on_worker,
    patch_points.SERVE_HTTP: _on_serve_http,
    patch_points.RAY_VARIABLES: _on_ray_variables,
    **{
        name: patches.call_before(name, action)
        for name, action in (
            (patch_points.WEIGHTS, worker.on_weights),
            (patch_points.SERVE_COMMAND, api_server.on_serve_command),
            (patch_points.SERVER_SETUP, api_server.on_server_setup),
        )
    },
}
