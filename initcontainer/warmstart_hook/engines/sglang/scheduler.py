"""Follows an SGLang scheduler, which is one rank's worker process, from its settings to the end of its warm-up."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from warmstart_hook.cache import compiling
from warmstart_hook.check import suppressed_errors
from warmstart_hook.engines.sglang import engine_info, key_factors, patch_points
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import EngineInfo
from warmstart_hook.patching import patches
from warmstart_hook.patching.worker import PatchedWorker
from warmstart_hook.restore import inductor_cpu


def follow(root: str, scheduler: Any) -> None:
    """Makes each scheduler join the pod's start once it has the model's settings. Its first kernels come after that."""

    def warmed_up(worker: SglangWorker, built: Any) -> None:
        worker.is_warm = True
        setattr(built, patch_points.SERVE, worker.reporting(getattr(built, patch_points.SERVE)))
        worker.start.warmed_up()

    configure = getattr(scheduler, patch_points.CONFIGURE)

    @functools.wraps(configure)
    def configure_and_join(self: Any, *arguments: Any, **options: Any) -> Any:
        result = configure(self, *arguments, **options)
        SglangWorker.join(root, self)
        return result

    setattr(scheduler, patch_points.CONFIGURE, configure_and_join)
    _wrap(scheduler, "__init__", after=warmed_up)
    for name in patch_points.COMPILE_STEPS:
        _wrap(scheduler, name, before=SglangWorker.begin_step)


def follow_runner(runner: Any) -> None:
    def loaded(worker: SglangWorker, built: Any) -> None:
        if not (
            worker.has_weights or built.startup_weight_load
        ):  # Most loaders have shown them before they repack them.
            worker.note_weights(built.model)
        worker.has_weights = False

    def finished(worker: SglangWorker, built: Any) -> None:
        loaded(worker, built)
        worker.start.begin_compiling()

    _wrap(runner, patch_points.LOAD_MODEL, after=loaded)
    _wrap(runner, patch_points.FINISH_LOADING, before=lambda worker: worker.start.pause_compiling(), after=finished)


def follow_loader(loader: Any) -> None:
    def on_weights(model: Any, *_: Any, **__: Any) -> None:
        if worker := _starting():
            worker.has_weights = True
            worker.passed.append(patch_points.WEIGHTS)
            worker.note_weights(model)

    repack = getattr(loader, patch_points.WEIGHTS)
    setattr(loader, patch_points.WEIGHTS, staticmethod(patches.preceded(repack, on_weights)))


class SglangWorker(PatchedWorker):
    """One `Scheduler`."""

    package = patch_points.PACKAGE

    def __init__(self, root: str, scheduler: Any) -> None:
        self._scheduler = scheduler
        self.is_warm = False
        # Whether the model that is being loaded has its digest.
        self.has_weights = False
        super().__init__(root)
        self.passed.append(patch_points.CONFIGURE)

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        return dict(self._scheduler.server_args.resolved_dict())

    def device_type(self) -> str:
        return str(self._settings["device"])

    def own_factors(self, gpus: int) -> dict[str, str]:
        return key_factors.measure(self._settings, self._scheduler.server_args, self._scheduler.model_config)

    def describe(self) -> EngineInfo:
        return engine_info.describe(self._settings, self._scheduler.model_config)

    def graph_counts(self) -> tuple[int, int]:
        return 0, 0

    def uncacheable_graphs(self) -> int:
        """Those that fail, and on the CPU those with its weights frozen in, which torch cannot store."""
        return compiling.bypassed_graphs() + len(suppressed_errors.failed_in_inductor)

    def begin_step(self) -> None:
        is_first = not set(self.passed) & set(patch_points.COMPILE_STEPS)
        if is_first:
            self.start.weights_loaded(self.weights_digest())
        self.start.begin_compiling()
        if is_first and self._settings["enable_torch_compile"]:
            self.start.until_verdict.callback(suppressed_errors.watch(is_restored=self.start.restored))
            if self.start.restored and self.device_type() == "cpu":
                inductor_cpu.mend_isa_checks()
                self.start.until_verdict.callback(inductor_cpu.skip_precompiled_header())


def _starting() -> SglangWorker | None:
    worker = SglangWorker.of_this_process()
    return worker if worker and not (worker.is_warm or worker.start.skipped) else None


def _wrap(
    owner: Any,
    name: str,
    *,
    before: Callable[[SglangWorker], None] = lambda _: None,
    after: Callable[[SglangWorker, Any], None] = lambda *_: None,
) -> None:
    """Has a method call those two, and report its exception, while this process starts with the shared cache."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def run(self: Any, *arguments: Any, **options: Any) -> Any:
        if worker := _starting():
            with warn_on_error(f"handle the call of {name}"):
                before(worker)
            worker.passed.append(name)
        try:
            result = method(self, *arguments, **options)
        except Exception as error:
            if worker := _starting():
                worker.report(error)
            raise
        if worker := _starting():
            with warn_on_error(f"handle the end of {name}"):
                after(worker, self)
        return result

    setattr(owner, name, run)
