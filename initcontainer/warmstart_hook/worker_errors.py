"""Describes an exception of the engine for the agent."""

from __future__ import annotations

import time
import traceback

from warmstart_hook import adapter, free_text
from warmstart_hook.messages import WorkerError

_COMPILER_PACKAGES = (
    *("torch._dynamo", "torch._inductor", "triton", "flashinfer.jit", "aiter.jit"),
    *(f"{engine.package}.{name}" for engine in adapter.engines() for name in engine.compiler_packages),
)
_COMPILER_FOLDERS = tuple(f"/{package.replace('.', '/')}/" for package in _COMPILER_PACKAGES)
_TRACEBACK_CHARACTERS = 3000


def describe(error: BaseException, *, is_fatal: bool = True) -> WorkerError:
    shown = _chain(error, suppressed=False)
    summary = " ".join(free_text.scrub(f"{type(shown[-1]).__name__}: {shown[-1]}").split())[:400]
    trace = free_text.scrub("".join(traceback.format_exception(type(error), error, error.__traceback__)))
    files = {frame.f_code.co_filename for each in shown for frame, _ in traceback.walk_tb(each.__traceback__)}
    return WorkerError(
        at=time.time(),
        trace=f"{summary}\n{trace[-_TRACEBACK_CHARACTERS:]}",
        in_compiler=any(folder in file for folder in _COMPILER_FOLDERS for file in files),
        # Dynamo and Inductor wrap the errors that they meet, with `raise ... from None`.
        out_of_memory=any(type(each).__name__ == "OutOfMemoryError" for each in _chain(error, suppressed=True)),
        is_fatal=is_fatal,
    )


def _chain(error: BaseException, *, suppressed: bool) -> list[BaseException]:
    """The error and its causes, with the root cause last. `suppressed` includes those that a traceback leaves out."""
    chain = [error]
    while True:
        last = chain[-1]
        cause = last.__cause__ or (last.__context__ if suppressed or not last.__suppress_context__ else None)
        if cause is None or cause in chain:
            return chain
        chain.append(cause)
