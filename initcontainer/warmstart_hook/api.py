"""Lets any torch program share its compile caches, under `warmstart run` or in an annotated pod.

    start = api.begin({"model": name, "batch": 8}, device="cuda")
    model = torch.compile(load(name))
    with start.warm_up():
        logits = model(example)
    start.ready(logits[0, -1].log_softmax(-1)[:16].tolist(), weights=revision)

Import this module before torch: the installed builds are then measured while torch loads.
Elsewhere these calls do nothing.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from warmstart_hook import layout
from warmstart_hook import start as starts
from warmstart_hook.factors import builds, machine
from warmstart_hook.factors.flattening import flatten
from warmstart_hook.shared_dir import finite, new_id
from warmstart_hook.start import Worker, harmless

_MOST_LOGPROBS = 32
_VERDICT_SECONDS = 10


class Start:
    """One program's start, as `begin` returns it."""

    def __init__(self, worker: Worker | None) -> None:
        self._worker = worker

    @property
    def restored(self) -> bool:
        """Whether a cache was put in place."""
        return self._worker is not None and self._worker.restored

    @contextmanager
    def warm_up(self) -> Iterator[None]:
        """Marks the code that compiles. On a restored cache, the process is ended if this hangs."""
        if self._worker is None:
            yield
            return
        with harmless("watch the warm-up"):
            self._worker.begin_compiling()
        try:
            yield
        except Exception as error:
            with harmless("report the failure"):
                self._worker.failed(error)
            raise
        self._worker.end_compiling()

    def ready(
        self, logprobs: Sequence[float] | None = None, *, weights: str = "", loaded: int = 0, compiled: int = 0
    ) -> None:
        """Says that the program works. On a restored cache, the process is ended if `logprobs` are wrong.

        They must be finite, and within 0.75 of the publisher's where `weights` names the same weights.
        The first 32 count. Of several workers, those that give any must give the same.
        Inductor's graphs are counted; `loaded` and `compiled` add those of another compiler.
        """
        if self._worker is None:
            return
        with harmless("report the warm-up"):
            message: dict[str, Any] = {"result": "absent", "detail": "the program gave no answer", "at": time.time()}
            if logprobs is not None:
                steps = [{"token": "", "top": {"": finite(float(value))}} for value in logprobs[:_MOST_LOGPROBS]]
                message.update(result="answered", detail="", answers=[steps])
            self._worker.tell(layout.PROBE + new_id(), message)
            self._worker.warmed_up(loaded=loaded, compiled=compiled, weights=weights[:200])
            deadline = time.monotonic() + _VERDICT_SECONDS
            while self.restored and not starts.obey_verdict(self._worker.folder) and time.monotonic() < deadline:
                time.sleep(0.005)


def begin(factors: Mapping[str, object], *, device: str) -> Start:
    """Waits for the cache. Call it once per process, after `import torch` and before anything compiles.

    Several processes share one start if all have called this before any is ready.

    `factors` name all that shapes the compiled code, the program's own version included. The hardware and the
    installed builds are measured. `device` is "cuda" (NVIDIA or AMD) or "cpu".
    """
    root, began = os.environ.get(layout.ROOT_VARIABLE), time.time()
    if root:
        with starts.or_stand_aside():
            starts.launch(root)
            starts.announce_frontend(root)
            try:
                measured = machine.measure(root, device)
            except LookupError as error:
                return Start(Worker(root, {"skip": "unknown-accelerator", "detail": str(error)}, began))
            measured.update(flatten("config", factors, machine.NOTHING))
            return Start(Worker(root, {"factors": measured, "gpus": machine.gpus(measured)}, began))
    return Start(None)


if os.environ.get(layout.ROOT_VARIABLE):
    with harmless("measure the builds ahead"):
        builds.measure_ahead(os.path.join(os.environ[layout.ROOT_VARIABLE], layout.BUILDS), anew=True)
