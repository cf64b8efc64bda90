"""Describes an exception of the engine for the agent. Its message may hold anything, so that stays in the pod."""

from __future__ import annotations

import time
import traceback

from warmstart_hook import adapter
from warmstart_hook.messages import WorkerError

_COMPILER_PACKAGES = (
    *("torch._dynamo", "torch._inductor", "triton", "flashinfer.jit", "aiter.jit"),
    *(f"{engine.package}.{name}" for engine in adapter.engines() for name in engine.compiler_packages),
)
_COMPILER_FOLDERS = tuple(f"/{package.replace('.', '/')}/" for package in _COMPILER_PACKAGES)
_FRAMES_KEPT = 24
_MESSAGE_CHARACTERS = 4000


def describe(error: BaseException, *, is_fatal: bool = True) -> WorkerError:
    shown = _chain(error, suppressed=False)
    walked = [pair for each in shown for pair in traceback.walk_tb(each.__traceback__)]
    frames = [f"{frame.f_globals.get('__name__', '?')}:{line} in {frame.f_code.co_name}" for frame, line in walked]
    files = {frame.f_code.co_filename for frame, _ in walked}
    return WorkerError(
        at=time.time(),
        kind=_printable(type(shown[-1]).__name__, 200),
        frames=[_printable(frame, 200) for frame in frames[-_FRAMES_KEPT:]],
        message=_printable("\n".join(map(_last_line, reversed(shown))), 2 * _MESSAGE_CHARACTERS),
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


def _last_line(error: BaseException) -> str:
    """Returns the error as a traceback ends. A compiler's own complaint is at the end of a long message."""
    text = "".join(traceback.format_exception_only(type(error), error))
    return text if len(text) < _MESSAGE_CHARACTERS else text[:1000] + text[1000 - _MESSAGE_CHARACTERS :]


def _printable(text: str, length: int) -> str:
    return text[:length].encode(errors="replace").decode()
