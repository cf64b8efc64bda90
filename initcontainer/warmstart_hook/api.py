"""Lets any torch program share its compile caches, under `warmstart run` or in an annotated pod.

    start = api.begin({"model": name, "batch": 8}, device="cuda")
    model = torch.compile(load(name))
    with start.warm_up(weights=revision):
        logits = model(example)
    start.ready(logits[0, -1].log_softmax(-1)[:16].tolist(), weights=revision)

Import this module before torch, so that every library finds the shared folders, and the code is hashed meanwhile.
Without warmstart these calls do nothing.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from warmstart_hook import bootstrap, launching, layout, messages
from warmstart_hook.adapter import EngineWorker
from warmstart_hook.check import verdicts
from warmstart_hook.identify import flattening, machine
from warmstart_hook.launching import warn_on_error
from warmstart_hook.messages import EngineInfo, Reply, Step, Wave
from warmstart_hook.shared_dir import finite
from warmstart_hook.start import Worker

_MAX_LOGPROBS = 32


class _Program(EngineWorker):
    """The calling program as an engine. All that a patched engine is asked for, it passes as arguments."""

    def __init__(self, factors: Mapping[str, object], device: str) -> None:
        self._factors = factors
        self._device = device
        self.graphs = (0, 0)
        self.weights = ""

    def key_factors(self, root: str) -> dict[str, str]:
        return {**machine.measure(root, self._device), **flattening.settings("config", self._factors)}

    def info(self) -> EngineInfo:
        return messages.unpatched_engine("the program")

    def graph_counts(self) -> tuple[int, int]:
        return self.graphs

    def weights_digest(self) -> str:
        return self.weights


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
    def warm_up(self, *, weights: str = "") -> Iterator[None]:
        """Marks the code that compiles. On a restored cache, the process is ended if it hangs from here until `ready`.

        Give it the `weights` that `ready` gets: a Candidate that they cannot test is then removed, and the program
        compiles. The program may catch an error from it, and try again.
        """
        if self._worker is None:
            yield
            return
        with warn_on_error("watch the warm-up"):
            if weights:
                self._worker.weights_loaded(weights)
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
        """Says that the program works. On a restored cache it waits for the verdict, which may end the process.

        `logprobs` must be finite, and within 0.75 of those of a cold start with the same `weights`. If the cache is a
        Candidate and no cold start has had those weights, they cannot be checked: it is ended too, unless
        `warm_up` was given them.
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
                steps = [Step(token="", top={"": value}, vector=[]) for value in values]
                result = messages.answered(
                    [
                        Wave(
                            name="its own question",
                            replies=[Reply(question=messages.short_weights(weights), steps=steps)],
                        )
                    ]
                )
            verdicts.send_probe(self._worker.root, self._worker.folder, result)
            self._worker.warmed_up()
            if self.restored:
                verdicts.await_leave_to_serve(self._worker.folder, has_recovered=self._worker.has_raised)


def begin(factors: Mapping[str, object], *, device: str) -> Start:
    """Waits for the cache. Call it after `import torch` and before anything compiles.

    Several processes with the same factors share one start if all have called this before any is ready. While one
    start's processes live, a call with other factors, or a second call in one of them, gets no shared cache.

    `factors` must hold every setting that shapes the compiled code. The hook measures the hardware, and all the code
    that the program loads, itself. `device` is "cuda" (NVIDIA or AMD) or "cpu". Factors are stored as digests, but for
    the name of the `model`, booleans, enums and short numbers.
    """
    root, program = os.environ.get(layout.ROOT_VARIABLE), _Program(factors, device)
    if root:
        with launching.skip_on_error():
            launching.launch(root)
            launching.announce_frontend(root)
            return Start(program, Worker(root, program))
    return Start(program, None)


bootstrap.install()  # Another `sitecustomize` may have hidden ours.
if os.environ.get(layout.ROOT_VARIABLE):
    with launching.skip_on_error():
        launching.launch(os.environ[layout.ROOT_VARIABLE])
        launching.begin_hashing(os.environ[layout.ROOT_VARIABLE])
