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

from warmstart_hook import layout, redaction, start
from warmstart_hook.engines.vllm import compile_hash, inductor_cpu, key_factors, patch_points, weights
from warmstart_hook.start import Worker, harmless

_GRAPHS = f"{layout.CACHE}/vllm/torch_compile_cache/*"
_followed: dict[int, _Engine | None] = {}


def joining(root: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `init_device`, so that the first worker of a process takes part in the pod's start."""

    @functools.wraps(original)
    def init_device(self: Any, *arguments: Any, **options: Any) -> Any:
        call = original
        if os.getpid() not in _followed:
            _followed[os.getpid()] = None
            with start.or_stand_aside():
                engine = _followed[os.getpid()] = _Engine(root, self)
                call = engine.watched(original, "init_device")
        return call(self, *arguments, **options)

    return init_device


def on_weights(root: str, model: Any, *_: Any, **__: Any) -> None:
    engine = _followed.get(os.getpid())
    if engine:
        engine.weights_loaded(model)


class _Engine:
    def __init__(self, root: str, wrapper: Any) -> None:
        began, rank, self._root = time.time(), 0, root
        try:
            self._config = wrapper.vllm_config
            names = (patch_points.LOAD_MODEL, *patch_points.COMPILE_STEPS)
            steps = {name: getattr(wrapper.worker, name) for name in names}
            rank = key_factors.data_parallel_rank(self._config.parallel_config)
            identity = key_factors.identity(root, self._config, wrapper.worker)
        except Exception as error:
            detail = redaction.scrub(f"vLLM {key_factors.release()}: {error!r}")[:300]
            steps, identity = {}, {"skip": "unknown-engine", "detail": detail}
        self._worker = Worker(root, identity, began, rank)
        self._undo = ExitStack()
        self._reached: list[str] = []
        self._digests: list[str] = []
        if self._worker.takes_part:
            compile_hash.steady(self._config, self._worker.decision.get("ignored", []))
        for name, step in steps.items():
            setattr(wrapper.worker, name, self.watched(step, name))
            self._undo.callback(setattr, wrapper.worker, name, step)

    def watched(self, step: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(step)
        def run(*arguments: Any, **options: Any) -> Any:
            if name in patch_points.COMPILE_STEPS and not set(self._reached) & set(patch_points.COMPILE_STEPS):
                with harmless("prepare the warm-up"):
                    self._before_compiling()
            self._reached.append(name)
            try:
                result = step(*arguments, **options)
            except Exception as error:
                with harmless("report the failure"):
                    self._worker.failed(error)
                raise
            if name == patch_points.WARM_UP:
                with harmless("report the warm-up"):
                    self._after_warm_up()
            return result

        return run

    def weights_loaded(self, model: Any) -> None:
        """Called for the model and any draft model, before kernels repack their weights out of torch's sight."""
        if self._worker.takes_part and patch_points.WARM_UP not in self._reached:
            self._reached.append(patch_points.WEIGHTS)
            self._digests.append("")  # It stays empty if the digest fails, and then no answer is compared.
            self._digests[-1] = weights.digest(model)

    def _before_compiling(self) -> None:
        self._worker.begin_compiling()
        config = self._config
        if self._worker.takes_part and config.device_config.device_type == "cpu":
            if not config.model_config.enforce_eager:
                inductor_cpu.settle_vector_isa()
            # With no graphs to load, the header speeds up their compilation.
            has_graphs = glob.glob(os.path.join(glob.escape(self._root), _GRAPHS))
            if self._worker.restored and "torch" in sys.modules and (has_graphs or config.model_config.enforce_eager):
                self._worker.until_verdict.callback(inductor_cpu.skip_precompiled_header())

    def _after_warm_up(self) -> None:
        self._worker.end_compiling()
        self._undo.close()
        counter = getattr(sys.modules.get("vllm.compilation.counter"), "compilation_counter", None)

        def count(name: str) -> int:
            return int(getattr(counter, "num_" + name, 0))

        # These loads go round torch's counters. vLLM's count of Inductor compiles takes in cache hits, so it is no use.
        pieces = count("backend_compilations") - count("inductor_compiles") - count("eager_compiles")
        self._worker.warmed_up(
            loaded=count("aot_artifacts_loaded") + max(pieces, 0),
            compiled=count("aot_artifacts_saved"),  # What it cannot save it traces at every start, cached or not.
            weights=weights.combined(self._digests),
            reached=list(dict.fromkeys(self._reached)),
        )
