"""The patches for SGLang's modules."""

from __future__ import annotations

import os
from typing import Any

from warmstart_hook import launching
from warmstart_hook.engines.sglang import caches, http_server, installed, patch_points, scheduler
from warmstart_hook.patching import patches


def apply(root: str, module: Any) -> None:
    if patch_points.DIFFUSION in vars(module):
        patches.apply(root, module, _DIFFUSION_PATCHES)
    else:
        patches.apply(root, module, {patch_points.PORTS: _on_ports} if installed.lacked() else _PATCHES)


def _on_ports(root: str, module: Any) -> None:
    """Each launch chooses its ports before it starts a process. A program that only imports SGLang does not."""

    def skip_if_not_followed(server_args: Any, *_: Any, **__: Any) -> None:
        if installed.lacked():
            patches.skip(root, patch_points.PACKAGE, ", ".join(installed.lacked()[:3]))
        elif server_args.encoder_only:
            patches.skip(root, patch_points.PACKAGE, f"{patch_points.SCHEDULER} with --encoder-only")

    ports = getattr(module, patch_points.PORTS)
    ports.init_new = staticmethod(patches.preceded(ports.init_new, skip_if_not_followed))


def _skip_diffusion(root: str, *_: Any, **__: Any) -> None:
    patches.skip(root, patch_points.PACKAGE, f"{patch_points.SCHEDULER} for images and videos")


def _on_scheduler(root: str, module: Any) -> None:
    scheduler.follow(root, getattr(module, patch_points.SCHEDULER))
    launching.begin_hashing(root)


def _move_cache(_: str, module: Any) -> None:
    module.envs = _SharedRoot(module.envs)


class _SharedRoot:
    """SGLang's variables, for a module whose cache lies in SGLANG_CACHE_DIR and is to be shared."""

    def __init__(self, envs: Any) -> None:
        self._envs = envs

    def __getattr__(self, name: str) -> Any:
        return self if name == "SGLANG_CACHE_DIR" else getattr(self._envs, name)

    def get(self) -> Any:
        return os.environ.get(caches.ROOT_VARIABLE) or self._envs.SGLANG_CACHE_DIR.get()


_DIFFUSION_PATCHES = {
    name: patches.call_before(name, _skip_diffusion) for name in (patch_points.DIFFUSION, patch_points.LAUNCH)
}
_PATCHES: dict[str, patches.Patch] = {
    # A spare scheduler asks for its cache soon after the server has imported its module, which is too late to begin.
    patch_points.ARGUMENTS: lambda root, _: launching.begin_hashing(root),
    patch_points.PORTS: _on_ports,
    patch_points.LAUNCH: patches.call_before(patch_points.LAUNCH, http_server.on_launch),
    patch_points.LIFESPAN: http_server.hold_port,
    patch_points.SCHEDULER: _on_scheduler,
    patch_points.RUNNER: lambda _, module: scheduler.follow_runner(getattr(module, patch_points.RUNNER)),
    patch_points.LOADER: lambda _, module: scheduler.follow_loader(getattr(module, patch_points.LOADER)),
    patch_points.AUTOTUNING: _move_cache,
    patch_points.PIECEWISE: _move_cache,
}
