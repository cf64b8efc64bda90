"""What the hook has said about a start. The engine's user wrote it, so it is parsed as foreign input."""

from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from warmstart.model.answers import Answer
from warmstart.model.messages import BoundedFactors, Count, Name, Seconds, Text
from warmstart_hook import layout
from warmstart_hook.shared_dir import SharedDir

T = TypeVar("T")
Moment = Annotated[float, Meta(ge=0, le=1e11)]
Names = Annotated[list[Name], Meta(max_length=32)]
_MOST_WORKERS = 256


class Identity(Struct, frozen=True):
    """The first worker's description of the engine, from which the key is made."""

    launched_at: Moment
    deadline: Moment
    factors: BoundedFactors = {}
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    single_rank: bool = False
    ranks_agree: bool = False
    release: Name = ""
    # The patch points that this release of vLLM lacks.
    missing: Names = []
    skip: Literal["unknown-accelerator", "unknown-engine", "cache-disabled", "fixed-cache-dir"] | None = None
    detail: Text = ""


class Decision(Struct, frozen=True):
    """Tells the hook whether a cache is staged for this start."""

    staged: str | None = None
    hang_seconds: float = 0.0
    ignored: list[str] = []
    stand_aside: bool = False


class Verdict(Struct, frozen=True):
    """Tells the hook that the start was judged, and whether to end the engine."""

    end: bool
    why: str


class Joined(Struct, frozen=True):
    """A worker has joined the start."""

    differs: Annotated[list[Name], Meta(max_length=8)] = []
    # Its data-parallel rank.
    rank: Count = 0


class Applied(Struct, frozen=True):
    """The decision was put into effect."""

    at: Moment
    restored: bool
    problem: Text = ""
    # The families into which the engine had compiled before it asked for a cache.
    early: Names = []


class Warm(Struct, frozen=True):
    """A worker has finished its warm-up."""

    at: Moment
    waited: Seconds
    compiling: Seconds
    loaded: Count
    compiled: Count
    weights: Name
    # Graphs that torch found in its caches. Unlike those `loaded`, this very start may have put them there.
    found: Count = 0
    # What was compiled outside the shared families, as phrases.
    elsewhere: Names = []
    reached: Names = []


class Error(Struct, frozen=True):
    """A worker raised an exception."""

    at: Moment
    trace: Text
    in_compiler: bool


class Probe(Struct, frozen=True):
    """The engine's answer to the probe, or why there is none."""

    at: Moment
    result: Literal["answered", "broken", "inconclusive", "absent"]
    detail: Text = ""
    answers: Annotated[list[Answer], Meta(max_length=_MOST_WORKERS)] = []
    # The data-parallel ranks that it speaks for. Without any, it speaks for all.
    ranks: Annotated[list[Count], Meta(max_length=_MOST_WORKERS)] = []
    # The question's tokens.
    prompt: Annotated[list[Count], Meta(max_length=256)] = []


class Observed(Struct, frozen=True):
    """All messages of one start so far."""

    alive: bool
    joined: list[Joined] = []
    applied: Applied | None = None
    warm: list[Warm] = []
    errors: list[Error] = []
    # What faulthandler wrote, on a fatal signal or at the end of the time allowed.
    fault: str = ""
    hang: str = ""
    probe: Probe | None = None

    @property
    def all_warm(self) -> bool:
        return bool(self.warm) and len(self.warm) >= len(self.joined)

    @property
    def warm_at(self) -> float:
        return max(warm.at for warm in self.warm)


def content(folder: SharedDir, name: str) -> bytes:
    """Empty unless it is a plain file that can be read."""
    try:
        return folder.read(name) or b""
    except OSError:
        return b""


def read(folder: SharedDir, name: str, kind: type[T]) -> T | None:
    """The message, or None if it is missing or malformed."""
    try:
        return msgspec.json.decode(content(folder, name), type=kind)
    except (ValueError, RecursionError):
        return None


def identity_of(folder: SharedDir) -> Identity:
    found = read(folder, layout.IDENTITY, Identity)
    if found and (found.factors or found.skip):
        return found
    return Identity(0, 0, skip="unknown-engine", detail="its identity is malformed")


def observe(folder: SharedDir) -> Observed:
    alive = folder.is_held(layout.ALIVE)  # Asked first, so that all messages of a start that has ended are then read.
    names = folder.names()

    def named(prefix: str) -> list[str]:
        return [name for name in names if name.startswith(prefix)][:_MOST_WORKERS]

    def each(prefix: str, kind: type[T]) -> list[T]:
        return [found for name in named(prefix) if (found := read(folder, name, kind)) is not None]

    def trace(prefix: str) -> str:
        return next(filter(None, (content(folder, name) for name in named(prefix))), b"")[:3000].decode(
            errors="replace"
        )

    return Observed(
        alive=alive,
        joined=each(layout.JOINED, Joined),
        applied=read(folder, layout.APPLIED, Applied),
        warm=each(layout.WARM, Warm),
        errors=sorted(each(layout.ERROR, Error), key=lambda error: error.at),
        fault=trace(layout.FAULT),
        hang=trace(layout.HANG),
        probe=_merged(each(layout.PROBE, Probe)),
    )


def _merged(probes: list[Probe]) -> Probe | None:
    """A pod may have several servers, or workers that each answer for themselves. The worst result stands."""
    if not probes:
        return None
    return replace(
        max(probes, key=lambda probe: ("absent", "answered", "inconclusive", "broken").index(probe.result)),
        at=max(probe.at for probe in probes),
        answers=[answer for probe in probes for answer in probe.answers],
        ranks=[rank for probe in probes for rank in probe.ranks] if all(probe.ranks for probe in probes) else [],
    )
