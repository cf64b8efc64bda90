"""Reads the hook's messages about a start. The engine's user can write anything there, so each one is checked."""

import functools
import operator
import time
import types
import typing
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from warmstart_hook import layout, messages
from warmstart_hook.messages import (
    MAX_WORKERS,
    Applied,
    Exited,
    Inspect,
    Inspection,
    Joined,
    MessageFile,
    ProbeResult,
    WarmedUp,
    WorkerError,
)
from warmstart_hook.shared_dir import SharedDir, new_id

T = TypeVar("T")
_BEST_TO_WORST = ("unsupported", "answered", "inconclusive", "failed")


class InvalidMessageError(Exception):
    """A message's file exists, but cannot be read or does not fit its type."""


class Observed(Struct, frozen=True):
    """All messages of one start so far."""

    # Whether any of its workers still runs.
    alive: bool
    joined: list[Joined] = []
    applied: Applied | None = None
    warm: list[WarmedUp] = []
    errors: list[WorkerError] = []
    exited: list[Exited] = []
    # Whether its server was told to stop while the workers ran.
    is_asked_to_stop: bool = False
    # Whether a worker has come to where it may load cached code.
    loading: bool = False
    # When each worker's warm-up began.
    warming: list[float] = []
    # The stacks after a fatal signal, and of a hang.
    fault: str = ""
    hang: str = ""
    probe: ProbeResult | None = None
    # Whether the engine was in the midst of the probe's wide questions.
    in_wide_probe: bool = False
    # Whether the hook removed the restored Candidate unused, since no reference has its weights.
    has_dropped: bool = False
    # That of the last worker to end its warm-up.
    inspection: Inspection | None = None
    # What is wrong with each invalid message, by `MessageFile.name`. Such a message is in no other field.
    invalid: dict[str, str] = {}

    @property
    def all_warm(self) -> bool:
        return bool(self.warm) and len(self.warm) >= len(self.joined)

    @property
    def warm_at(self) -> float:
        return max(warm["at"] for warm in self.warm)

    @property
    def ready_at(self) -> float:
        return self.probe["at"] if self.probe else self.warm_at

    @property
    def restored(self) -> bool:
        return self.applied is not None and self.applied["restored"] and not self.has_dropped

    @property
    def raised(self) -> bool:
        """Whether a worker has an error that it cannot, or can no longer, recover from."""
        return any(error["is_fatal"] for error in self.errors) or messages.WORKER_ERROR.name in self.invalid

    @property
    def exited_in_order(self) -> bool:
        was_stopped = self.is_asked_to_stop and not self.fault
        return (was_stopped or len(self.exited) >= max(len(self.joined), 1)) and not self.errors


def content(folder: SharedDir, name: str) -> bytes:
    """Returns a file's bytes, or none unless it is a plain file that can be read."""
    try:
        return folder.read(name) or b""
    except OSError:
        return b""


def read(folder: SharedDir, name: str, kind: type[T]) -> T:
    """Reads and checks one message. Raises InvalidMessageError."""
    try:
        message: T = msgspec.json.decode(folder.read(name) or b"", type=_with_limits(typing.cast(Any, kind)))
    except (OSError, ValueError, RecursionError) as error:
        problem = (error.strerror if isinstance(error, OSError) else None) or str(error)
        raise InvalidMessageError(f"the hook's {kind.__name__} message is invalid ({problem[:200]})") from error
    return message


def observe(folder: SharedDir) -> Observed:
    alive = folder.is_held(layout.ALIVE)  # Asked first, so that all messages of a start that has ended are then read.
    names, invalid = folder.names(), {}

    def named(prefix: str) -> list[str]:
        return [name for name in names if name.startswith(prefix)][:MAX_WORKERS]

    def each(file: MessageFile[T]) -> list[T]:
        found = []
        for name in named(file.name):
            try:
                found.append(read(folder, name, file.kind))
            except InvalidMessageError as error:
                invalid[file.name] = str(error)
        return found

    def trace(prefix: str) -> str:
        first = next(filter(None, (content(folder, name) for name in named(prefix))), b"")
        return first[:3000].decode(errors="replace")

    joined, probes = each(messages.JOINED), each(messages.PROBE_RESULT)
    return Observed(
        alive=alive,
        joined=joined,
        exited=each(messages.EXITED),
        is_asked_to_stop=layout.STOP_ASKED in names,
        loading=bool(named(layout.LOADING)),
        warming=[info.st_mtime for info in map(folder.stat, named(layout.WARMING)) if info],
        applied=next(iter(each(messages.APPLIED)), None),
        warm=each(messages.WARMED_UP),
        errors=sorted(each(messages.WORKER_ERROR), key=lambda error: error["at"]),
        fault=trace(layout.FAULT),
        hang=trace(layout.HANG),
        probe=_merged(probes),
        in_wide_probe=layout.PROBING_WIDELY in names,
        has_dropped=content(folder, layout.WEIGHTS_CHECKED) == layout.DROPPED,
        inspection=max(each(messages.LAST_INSPECTION), key=lambda found: found["at"], default=None),
        invalid=invalid,
    )


def inspect(folder: SharedDir, request: Inspect, seconds: float) -> Inspection | None:
    """Asks the start's workers. None if they have exited. Raises TimeoutError and InvalidMessageError."""
    tag, deadline = new_id(), time.monotonic() + seconds
    reply = messages.INSPECTION.name + tag
    messages.INSPECT.send(folder, request, tag)
    try:
        while not folder.has(reply):
            if not folder.is_held(layout.ALIVE):
                return None
            if time.monotonic() > deadline:
                raise TimeoutError("the engine did not answer the agent in time")
            time.sleep(0.002)
        return read(folder, reply, Inspection)
    finally:
        messages.INSPECT.withdraw(folder, tag)
        messages.INSPECTION.withdraw(folder, tag)


def _merged(probes: list[ProbeResult]) -> ProbeResult | None:
    """Merges the results of a pod's servers, or of workers that each answer. The worst result counts."""
    if not probes:
        return None
    ranks = [probe["ranks"] for probe in probes]
    return {
        **max(probes, key=lambda probe: _BEST_TO_WORST.index(probe["result"])),
        "at": max(probe["at"] for probe in probes),
        "waves": [wave for probe in probes for wave in probe["waves"]],
        "ranks": [rank for some in ranks for rank in some] if all(ranks) else [],
    }


@functools.cache
def _with_limits(kind: Any) -> Any:
    """The same type with each `AtMost` as a constraint for msgspec, which the hook cannot import."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        fields = {name: _with_limits(each) for name, each in typing.get_type_hints(kind, include_extras=True).items()}
        return typing.cast(Any, typing.TypedDict)(kind.__name__, fields)
    if origin is Annotated:
        inner, (limit,) = arguments
        return Annotated[_with_limits(inner), Meta(ge=0, le=limit) if inner in (int, float) else Meta(max_length=limit)]
    if origin in (list, dict):
        return origin[tuple(map(_with_limits, arguments))]
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, map(_with_limits, arguments))
    return kind
