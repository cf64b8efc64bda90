"""Follows a vLLM worker from `init_device` to the end of its warm-up."""

from __future__ import annotations

import functools
import glob
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from warmstart_hook import launching, layout
from warmstart_hook.adapter import EngineWorker, SkipError
from warmstart_hook.cache import compiling
from warmstart_hook.check import weights
from warmstart_hook.engines.vllm import compile_hash, engine_info, key_factors, patch_points
from warmstart_hook.identify import remote_code
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import EngineInfo
from warmstart_hook.process import warn
from warmstart_hook.restore import inductor_cpu
from warmstart_hook.start import Worker

_GRAPHS = f"{layout.CACHE}/vllm/torch_compile_cache/*"
# By process id, since a forked child inherits this.
_workers: dict[int, VllmWorker] = {}


def wrap_init_device(root: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Makes each worker join the pod's start."""

    @functools.wraps(original)
    def init_device(self: Any, *arguments: Any, **options: Any) -> Any:
        call = original
        _workers.pop(os.getpid(), None)
        with launching.skip_on_error():
            worker = _workers[os.getpid()] = VllmWorker(root, self)
            call = worker.wrap_step(original, "init_device")
        return call(self, *arguments, **options)

    return init_device


def on_weights(root: str, model: Any, *_: Any, **__: Any) -> None:
    worker = _workers.get(os.getpid())
    if worker:
        worker.weights_loaded(model)


@contextmanager
def _skip_if_unrecognised() -> Iterator[None]:
    """Turns an error in reading vLLM's objects, which this release must have changed, into a skipped start."""
    try:
        yield
    except SkipError:
        raise
    except Exception as error:
        warn(f"could not read vLLM's settings: {error!r}")
        raise SkipError(
            "unknown-engine", f"{engine_info.release()}: {type(error).__name__}, as its log shows"
        ) from error


class VllmWorker(EngineWorker):
    """One `WorkerWrapperBase`. Making this object joins the start, and wraps the worker's later steps."""

    copied_packages = (remote_code.PACKAGE,)

    def __init__(self, root: str, wrapper: Any) -> None:
        self._wrapper = wrapper
        self._steps: dict[str, Callable[..., Any]] = {}
        self._reached: list[str] = []
        self._digests: list[str] = []
        self._profiling_seconds = 0.0
        self._unwrap = ExitStack()
        self._start = Worker(root, self)
        if not self._start.skipped:
            compile_hash.stabilize(wrapper.vllm_config, self._start.decision["ignored_factors"])
        for name, step in self._steps.items():
            setattr(wrapper.worker, name, self.wrap_step(step, name))
            self._unwrap.callback(setattr, wrapper.worker, name, step)

    def key_factors(self, root: str) -> dict[str, str]:
        with _skip_if_unrecognised():
            config, worker = self._wrapper.vllm_config, self._wrapper.worker
            names = (patch_points.LOAD_MODEL, *patch_points.COMPILE_STEPS)
            self._steps = {name: getattr(worker, name) for name in names}
            return key_factors.measure(root, config, worker)

    def info(self) -> EngineInfo:
        with _skip_if_unrecognised():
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

    def weights_digest(self) -> str:
        return weights.combined(self._digests)

    def reached(self) -> list[str]:
        return list(dict.fromkeys(self._reached))

    def wrap_step(self, step: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(step)
        def run(*arguments: Any, **options: Any) -> Any:
            if name in patch_points.COMPILE_STEPS:
                with warn_on_error("prepare the warm-up"):
                    self._start.begin_compiling()
                    if not set(self._reached) & set(patch_points.COMPILE_STEPS):
                        self._before_compiling()
            self._reached.append(name)
            began = time.monotonic()
            try:
                result = step(*arguments, **options)
            except Exception as error:
                with warn_on_error("report the failure"):
                    self._start.failed(error)
                raise
            if name == patch_points.WARM_UP:
                with warn_on_error("report the warm-up"):
                    self._unwrap.close()
                    self._watch_serving()
                    self._start.warmed_up()
            elif name == patch_points.LOAD_MODEL:
                with warn_on_error("report the weights"):
                    self._start.weights_loaded(self.weights_digest())
            elif name in patch_points.COMPILE_STEPS:
                self._profiling_seconds += time.monotonic() - began
            return result

        return run

    def weights_loaded(self, model: Any) -> None:
        """Called for the model and any draft model, before kernels repack weights where torch cannot read them."""
        if not self._start.skipped and patch_points.WARM_UP not in self._reached:
            self._start.begin_loading()
            self._reached.append(patch_points.WEIGHTS)
            self._digests.append("")  # It stays empty if the digest fails, and then no answer is compared.
            self._digests[-1] = weights.digest(model)

    def _watch_serving(self) -> None:
        """Reports an exception while serving. That ends the engine, yet its server may then exit with 0."""

        def reporting(step: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(step)
            def run(*arguments: Any, **options: Any) -> Any:
                try:
                    return step(*arguments, **options)
                except Exception as error:
                    with warn_on_error("report the failure"):
                        self._start.failed(error)
                    raise

            return run

        worker = self._wrapper.worker
        for name in patch_points.SERVING_STEPS:
            if not self._start.skipped and hasattr(worker, name):
                setattr(worker, name, reporting(getattr(worker, name)))

    def _before_compiling(self) -> None:
        config = self._wrapper.vllm_config
        if not self._start.skipped and config.device_config.device_type == "cpu":
            if not config.model_config.enforce_eager:
                inductor_cpu.detect_vector_isa()
            # With no graphs to load, the header is worth building, since it speeds up their compilation.
            has_graphs = glob.glob(os.path.join(glob.escape(self._start.root), _GRAPHS))
            if self._start.restored and "torch" in sys.modules and (has_graphs or config.model_config.enforce_eager):
                self._start.until_verdict.callback(inductor_cpu.skip_precompiled_header())
