"""Lets any torch program share its compile caches, under `warmstart run` or in an annotated pod.

    start = api.begin({"model": name, "batch": 8}, device="cuda")
    model = torch.compile(load(name))
    with start.warm_up():
        logits = model(example)
    start.ready(logits[0, -1].log_softmax(-1)[:16].tolist(), weights=revision)

Import this module before torch, so that the installed builds are measured while torch loads.
Without warmstart these calls do nothing.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from warmstart_hook import bootstrap, layout, messages
from warmstart_hook import start as starts
from warmstart_hook.adapter import EngineWorker
from warmstart_hook.factors import builds, machine
from warmstart_hook.factors.flattening import NOTHING, flatten
from warmstart_hook.messages import EngineInfo, TokenLogprobs
from warmstart_hook.shared_dir import finite
from warmstart_hook.start import Worker, warn_on_error

_MAX_LOGPROBS = 32
_VERDICT_SECONDS = 10


class _Program(EngineWorker):
    """The calling program as an engine. All that a patched engine is asked for, it passes as arguments."""

    def __init__(self, factors: Mapping[str, object], device: str) -> None:
        self._factors = factors
        self._device = device
        self.graphs = (0, 0)
        self.weights = ""

    def key_factors(self, root: str) -> dict[str, str]:
        return {**machine.measure(root, self._device), **flatten("config", self._factors, NOTHING, NOTHING)}

    def info(self) -> EngineInfo:
        return messages.unpatched_engine("the program")

    def graph_counts(self) -> tuple[int, int]:
        return self.graphs

    def weights_digest(self) -> str:
        return self.weights[:200]


class Start:
    """One program's start, as `begin` returns it."""

    def __init__(self, program: _Program, worker: Worker | None) -> None:
        self._program = program
        self._worker = worker

    @property
    def restored(self) -> bool:
        """Whether a cache was put in place."""
        return self._worker is not None and self._worker.restored

    @contextmanager
    def warm_up(self) -> Iterator[None]:
        """Marks the code that compiles. On a restored cache, the process is ended if it hangs from here until `ready`.

        The program may catch an error from it, and try again.
        """
        if self._worker is None:
            yield
            return
        with warn_on_error("watch the warm-up"):
            self._worker.begin_compiling()
        try:
            yield
        except SystemExit as leaving:
            if not leaving.code:
                self._worker.leave()
            raise
        except Exception as error:
            with warn_on_error("report the failure"):
                self._worker.failed(error, is_fatal=False)
            raise

    def ready(
        self, logprobs: Sequence[float] | None = None, *, weights: str = "", loaded: int = 0, compiled: int = 0
    ) -> None:
        """Says that the program works. On a restored cache, the process is ended if `logprobs` are wrong.

        They must be finite, and within 0.75 of the publisher's if `weights` is the same as the publisher's.
        Only the first 32 count. If several workers give any, they must give the same.
        The hook counts Inductor's graphs itself. `loaded` and `compiled` add those of another compiler.
        """
        if self._worker is None:
            return
        self._program.graphs, self._program.weights = (loaded, compiled), weights
        with warn_on_error("report the warm-up"):
            if logprobs is None:
                result = messages.unanswered("unsupported", "the program passed no log-probabilities to `ready`")
            else:
                values = [finite(float(value)) for value in logprobs[:_MAX_LOGPROBS]]
                result = messages.answered([[TokenLogprobs(token="", top={"": value}) for value in values]])
            starts.send_probe(self._worker.root, self._worker.folder, result)
            self._worker.warmed_up()
            if self.restored:
                starts.await_verdict(self._worker.folder, _VERDICT_SECONDS)


def begin(factors: Mapping[str, object], *, device: str) -> Start:
    """Waits for the cache. Call it after `import torch` and before anything compiles.

    Several processes with the same factors share one start if all have called this before any is ready. While one
    start's processes live, a call with other factors, or a second call in one of them, gets no shared cache.

    `factors` must hold every setting that shapes the compiled code, and the program's own version. The hook measures
    the hardware and the installed builds itself. `device` is "cuda" (NVIDIA or AMD) or "cpu".
    Text is stored as a digest unless its name, such as `model`, `dtype` or `version`, or its value shows it to be safe.
    """
    root, program = os.environ.get(layout.ROOT_VARIABLE), _Program(factors, device)
    if root:
        with starts.skip_on_error():
            starts.launch(root)
            starts.announce_frontend(root)
            return Start(program, Worker(root, program))
    return Start(program, None)


bootstrap.install()  # Another `sitecustomize` may have hidden ours.
if os.environ.get(layout.ROOT_VARIABLE):
    with warn_on_error("begin to measure the installed builds"):
        starts.announce_builds(os.environ[layout.ROOT_VARIABLE])
        builds.measure_in_background(os.path.join(os.environ[layout.ROOT_VARIABLE], layout.BUILDS), again=True)
