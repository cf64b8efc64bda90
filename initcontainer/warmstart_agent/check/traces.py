"""Says where an engine failed, in terms that may be stored: classes, modules, functions and lines. Pure functions."""

import re

from warmstart.model.diagnoses import diagnose
from warmstart_agent.pod.hook_messages import Observed

_FRAMES_KEPT = 24
_FATAL = re.compile(r"Fatal Python error: ([A-Za-z -]{1,40})$", re.MULTILINE)
_FRAME = re.compile(r'^  File "(?:.*/)?([^/"]{1,80}/[^/"]{1,80})", line (\d+) in (\S{1,80})$', re.MULTILINE)


def trace(seen: Observed) -> str:
    """A summary on one line, then the frames with the innermost last. Empty if the engine left no trace."""
    if seen.errors and not seen.hang:
        error = seen.errors[0]
        return _lines(error["kind"], error["frames"], diagnose(error["message"]))
    stack = seen.hang or seen.fault
    fatal = _FATAL.search(stack)
    frames = [f"{file}:{line} in {function}" for file, line, function in _FRAME.findall(stack)[:_FRAMES_KEPT]]
    return stack and _lines("No progress" if seen.hang else fatal[1] if fatal else "A fatal signal", frames[::-1], "")


def _lines(what: str, frames: list[str], diagnosis: str) -> str:
    summary = f"{what} at {frames[-1]}" if frames else what
    return "\n".join(filter(None, [summary, *(f"  {frame}" for frame in frames), diagnosis]))[:8000]
