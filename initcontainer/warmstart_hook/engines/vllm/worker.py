"""Follows a vLLM worker from `init_device` to the end of its warm-up."""

from __future__ import annotations

import functools
import glob
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from warmstart_hook import layout
from warmstart_hook.cache import compiling
from warmstart_hook.engines.vllm import compile_hash, engine_info, key_factors, patch_points
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import EngineInfo
from warmstart_hook.patching.worker import PatchedWorker
from warmstart_hook.restore import inductor_cpu

_GRAPHS = f"{layout.CACHE}/vllm/torch_compile_cache/*"


def wrap_init_device(root: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Makes each worker join the pod's start."""

    @functools.wraps(original)
    def init_device(self: Any, *arguments: Any, **options: Any) -> Any:
        worker = VllmWorker.join(root, self)
        return (worker.wrap_step(original, "init_device") if worker else original)(self, *arguments, **options)

    return init_device


def on_weights(root: str, model: Any, *_: Any, **__: Any) -> None:
    worker = VllmWorker.of_this_process()
    if worker and not worker.start.skipped and patch_points.WARM_UP not in worker.passed:
        worker.passed.append(patch_points.WEIGHTS)
        worker.note_weights(model)


class VllmWorker(PatchedWorker):
    """One `WorkerWrapperBase`. Making this object also wraps the worker's later steps."""

    package = patch_points.PACKAGE

    def __init__(self, root: str, wrapper: Any) -> None:
        self._wrapper = wrapper
        self._steps: dict[str, Callable[..., Any]] = {}
        self._profiling_seconds = 0.0
        self._unwrap = ExitStack()
        super().__init__(root)
        if not self.start.skipped:
            compile_hash.stabilize(wrapper.vllm_config, self.start.decision["ignored_factors"])
        for name, step in self._steps.items():
            setattr(wrapper.worker, name, self.wrap_step(step, name))
            self._unwrap.callback(setattr, wrapper.worker, name, step)

    def device_type(self) -> str:
        return str(self._wrapper.vllm_config.device_config.device_type)

    def own_factors(self, gpus: int) -> dict[str, str]:
        worker = self._wrapper.worker
        self._steps = {name: getattr(worker, name) for name in (patch_points.LOAD_MODEL, *patch_points.COMPILE_STEPS)}
        return key_factors.measure(self._wrapper.vllm_config, worker, gpus)

    def describe(self) -> EngineInfo:
        return engine_info.describe(self._wrapper.vllm_config)

    def data_parallel_rank(self) -> int:
        return key_factors.data_parallel_rank(self._wrapper.vllm_config.parallel_config)

    def graph_counts(self) -> tuple[int, int]:
        counter = getattr(sys.modules.get("vllm.compilation.counter"), "compilation_counter", None)

        def count(name: str) -> int:
            return int(getattr(counter, "num_" + name, 0))

        # A piece that went to neither compiler was loaded from vLLM's own cache, which torch does not count.
        pieces = count("backend_compilations") - count("inductor_compiles") - count("eager_compiles")
        # `inductor_compiles` includes Inductor's cache hits, and a graph that vLLM cannot save is traced at every
        # start. So only a saved artifact shows a compile.
        return count("aot_artifacts_loaded") + max(pieces, 0), count("aot_artifacts_saved")

    def graphs_seconds(self) -> float:
        """On a GPU the model first runs, and so compiles, in the steps before the last. On the CPU it does so later."""
        reported = getattr(self._wrapper.vllm_config.compilation_config, "compilation_time", 0.0)
        return max(self._profiling_seconds, float(reported or 0.0), compiling.seconds())

    def wrap_step(self, step: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(step)
        def run(*arguments: Any, **options: Any) -> Any:
            if name in patch_points.COMPILE_STEPS:
                with warn_on_error("prepare the warm-up"):
                    self.start.begin_compiling()
                    if not set(self.passed) & set(patch_points.COMPILE_STEPS):
                        self._before_compiling()
            self.passed.append(name)
            began = time.monotonic()
            result = self.reporting(step)(*arguments, **options)
            if name == patch_points.WARM_UP:
                with warn_on_error("report the warm-up"):
                    self._unwrap.close()
                    self._watch_serving()
                    self.start.warmed_up()
            elif name == patch_points.LOAD_MODEL:
                with warn_on_error("report the weights"):
                    self.start.weights_loaded(self.weights_digest())
            elif name in patch_points.COMPILE_STEPS:
                self._profiling_seconds += time.monotonic() - began
            return result

        return run

    def _watch_serving(self) -> None:
        worker = self._wrapper.worker
        for name in patch_points.SERVING_STEPS:
            if not self.start.skipped and hasattr(worker, name):
                setattr(worker, name, self.reporting(getattr(worker, name)))

    def _before_compiling(self) -> None:
        config = self._wrapper.vllm_config
        if not self.start.skipped and self.device_type() == "cpu":
            if not config.model_config.enforce_eager:
                if self.start.restored:
                    inductor_cpu.mend_isa_checks()
                inductor_cpu.detect_vector_isa()
            # With no graphs to load, the header is worth building, since it speeds up their compilation.
            has_graphs = glob.glob(os.path.join(glob.escape(self.start.root), _GRAPHS))
            if self.start.restored and "torch" in sys.modules and (has_graphs or config.model_config.enforce_eager):
                self.start.until_verdict.callback(inductor_cpu.skip_precompiled_header())
