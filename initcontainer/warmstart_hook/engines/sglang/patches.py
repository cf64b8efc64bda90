"""The patches for SGLang's modules."""

from __future__ import annotations

import os
from typing import Any

from warmstart_hook import launching
from warmstart_hook.engines.sglang import caches, http_server, installed, patch_points, scheduler
from warmstart_hook.patching import patches


def apply(root: str, module: Any) -> None:
    patches.apply(root, module, {patch_points.ARGUMENTS: _skip} if installed.lacked() else _PATCHES)


def _skip(root: str, _: Any) -> None:
    patches.skip(root, patch_points.PACKAGE, ", ".join(installed.lacked()[:3]))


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


_PATCHES: dict[str, patches.Patch] = {
    patch_points.LAUNCH: patches.call_before(patch_points.LAUNCH, http_server.on_launch),
    patch_points.LIFESPAN: http_server.hold_port,
    patch_points.SCHEDULER: _on_scheduler,
    patch_points.RUNNER: lambda _, module: scheduler.follow_runner(getattr(module, patch_points.RUNNER)),
    patch_points.LOADER: lambda _, module: scheduler.follow_loader(getattr(module, patch_points.LOADER)),
    patch_points.AUTOTUNING: _move_cache,
    patch_points.PIECEWISE: _move_cache,
}
