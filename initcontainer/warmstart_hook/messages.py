"""Every message between the hook and the agent. Each is a JSON file in the folder of one start.

The agent installs the hook, so both are of one release. The engine's user can write to that folder, so the agent
checks each message against its type here, limits included.
"""

from __future__ import annotations

import hashlib
import time
from typing import Annotated, Generic, Literal, NamedTuple, TypedDict, TypeVar, cast

from warmstart_hook.shared_dir import SharedDir

T = TypeVar("T")
MAX_WORKERS = 256


class AtMost(NamedTuple):
    """The greatest length of a string, list or dict, or the greatest value of a number that is never negative."""

    limit: int


Name = Annotated[str, AtMost(300)]
Names = Annotated[list[Name], AtMost(32)]
Text = Annotated[str, AtMost(8000)]
Count = Annotated[int, AtMost(1 << 53)]
Seconds = Annotated[float, AtMost(10**7)]
UnixTime = Annotated[float, AtMost(10**11)]
Factors = Annotated[dict[Name, Name], AtMost(4000)]
Paths = Annotated[list[Annotated[str, AtMost(1024)]], AtMost(8000)]
Token = Annotated[str, AtMost(200)]
SkipReason = Literal[
    "unknown-accelerator",
    "unknown-engine",
    "cache-disabled",
    "fixed-cache-dir",
    "forced-load",
    "slow-disk",
    "small-disk",
    "own-cache",
]


# The question that stands for all sampled requests. It has a step if they were answered without an error.
NO_ERROR = "sampled"


class ProbeOptions(TypedDict):
    """What the engine's settings allow the probe to ask."""

    # Whether the model gives embeddings or scores, and no text.
    pooling: bool
    max_logprobs: Count
    # The most tokens in a prompt and its answer, and the most requests in a batch.
    max_tokens: Count
    max_batch: Count
    vocabulary: Count
    # Whether a request may sample with top-k.
    top_k: bool


class PatchPoints(TypedDict):
    """The engine's own names for the steps of a start, so that a report can say which one was never reached."""

    # Any one of these shows that a server is starting, and so that a probe will come.
    server: Names
    weights: Name
    warm_up: Name
    probe: Name
    # Those that the installed release lacks.
    missing: Names


class EngineInfo(TypedDict):
    """What the agent and the probe must know about the engine, besides its key."""

    # As messages name it, such as "vLLM 0.35.0".
    release: Name
    patch_points: PatchPoints
    single_rank: bool
    # Whether ranks load a cache only if all of them have it. See `Family.ranks_agree`.
    ranks_agree: bool
    # None if the engine's server must not be probed. `why_no_probe` then says why.
    probe: ProbeOptions | None
    why_no_probe: Text


class Overlap(TypedDict):
    """How a worker of an engine's own server came to run."""

    # The name of its launch's folder.
    launch: Name
    # Whether it did its imports as a spare, and why it or a process before it was started in the engine's own way.
    was_early: bool
    doubt: Name


class StartRequest(TypedDict):
    """The first worker asks for a cache."""

    launched_at: UnixTime
    # When the hook stops waiting for a decision.
    deadline: UnixTime
    # With an entry for each item of a mapping. See `identify/flattening.py`.
    factors: Factors
    gpus: Annotated[int, AtMost(1024)]
    engine: EngineInfo
    # The id of the server that this worker belongs to, if that is known.
    server: Name
    # Whether it is known that an answer will follow the warm-up.
    will_answer: bool
    overlap: Overlap | None
    # Set if warmstart cannot cache this start. There are no factors then.
    skip: SkipReason | None
    skip_detail: Text


class Joined(TypedDict):
    """A worker has joined the start."""

    data_parallel_rank: Count
    server: Name
    # Factors in which it differs from the first worker. If there are any, it does not use the start's cache.
    differs: Annotated[list[Name], AtMost(8)]


class Inspect(TypedDict):
    """The agent asks for what only a process of the engine can see. Any worker may reply."""

    # `measure` gives the factors of these inputs, `conclude` adds all that the start has loaded, and `check` only
    # says what is open and whether there is more code.
    task: Literal["measure", "conclude", "check"]
    inputs: list[str]


class Inspection(TypedDict):
    """A worker's reply. One is also sent unasked at the end of a warm-up, since the engine may then exit."""

    at: UnixTime
    # The `lazy_code` factors and their inputs. None if they could not be measured, or were not asked for.
    factors: Factors | None
    inputs: Paths
    # Whether the start has loaded code that those inputs do not cover.
    has_more_code: bool
    # The files of the cache that a process has open for writing.
    open_files: Paths


class Decision(TypedDict):
    """Whether the start gets a cache. The agent sends it, or a worker that has stopped waiting."""

    # The name of the tree in the `staged` folder, or None for a cold start.
    staged: str | None
    ignored_factors: list[str]
    # Whether the engine gets its own cache folders back.
    skip: bool
    # The inputs from which the key's `lazy_code` factors were measured.
    inputs: list[str]
    # Whether the tree is a Candidate, or only holds the kernels of another key.
    is_trial: bool
    is_borrowed: bool
    # For a trial: the digests of the workers' weights that have a reference. A start with others goes on cold.
    known_weights: list[str] | None
    ask_widely: bool


class Applied(TypedDict):
    """A worker has put the decision into effect, for all workers."""

    at: UnixTime
    restored: bool
    # Why a staged cache could not be moved into place.
    problem: Text
    # The families into which the engine had compiled before it asked for a cache.
    compiled_early: Names


class WarmedUp(TypedDict):
    """A worker has finished its warm-up."""

    at: UnixTime
    wait_seconds: Seconds
    asked_at: UnixTime
    weights_seconds: Seconds
    compile_seconds: Seconds
    # The part of that in which graphs were compiled or loaded.
    graphs_seconds: Seconds
    # Graphs that the engine loaded from its own cache.
    loaded: Count
    # Graphs that torch found in its caches. Unlike those `loaded`, this very start may have put them there.
    found: Count
    compiled: Count
    # What was compiled outside the shared families, as phrases for the user.
    compiled_elsewhere: Names
    weights: Name
    reached: Names


class WorkerError(TypedDict):
    """A worker raised an exception."""

    at: UnixTime
    # The class of its root cause, and each frame's module, line and function.
    kind: Name
    frames: Names
    # Only for matching a diagnosis. It never leaves the pod.
    message: Text
    in_compiler: bool
    out_of_memory: bool
    # Whether the engine cannot go on. A program that calls the hook itself may catch the error and try again.
    is_fatal: bool


class Exited(TypedDict):
    """A worker is ending with no error."""

    # Whether it is known to have chosen that, by exec or by exiting with 0. Python's exit handlers see no code.
    on_purpose: bool


class Step(TypedDict):
    """As `warmstart.model.answers.Step`: one greedy token, or an embedding. None stands for NaN or infinity."""

    token: Token
    top: Annotated[dict[Token, float | None], AtMost(32)]
    vector: Annotated[list[float | None], AtMost(32)]


class Reply(TypedDict):
    """The answer to one request. It has no steps if the request failed or was refused."""

    # A digest of the request.
    question: Token
    steps: Annotated[list[Step], AtMost(32)]


class Wave(TypedDict):
    """Requests that were sent at once."""

    # For the user, such as "a batch of 8".
    name: Name
    replies: Annotated[list[Reply], AtMost(256)]


class ProbeResult(TypedDict):
    """The engine's answers to the probe, or why there are none."""

    at: UnixTime
    # unsupported: it takes no such request. inconclusive: it was busy. failed: it took the request and failed.
    result: Literal["answered", "unsupported", "inconclusive", "failed"]
    detail: Name
    # The first holds the one question that every start is asked.
    waves: Annotated[list[Wave], AtMost(4096)]
    # The data-parallel ranks that were asked. Empty if the result holds for all.
    ranks: Annotated[list[Count], AtMost(MAX_WORKERS)]
    # A digest of the tokens from which the prompts were made.
    prompts: Name


class Verdict(TypedDict):
    """The agent has judged the start."""

    end_engine: bool
    # False after any failure that the next start will not have. Whoever waits for the verdict must then not serve.
    may_serve: bool
    why: str


class MessageFile(Generic[T]):
    """The file that holds one type of message. If its name ends with a dash, each sender has its own."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self.name = name
        self.kind = kind
        self._per_sender = name.endswith("-")

    def send(self, start: SharedDir, message: T, sender: str = "") -> bool:
        """Writes the message, unless its file exists. Returns whether it did."""
        return start.send(self.name + sender if self._per_sender else self.name, message)

    def withdraw(self, start: SharedDir, sender: str) -> None:
        start.remove(self.name + sender)

    def is_in(self, start: SharedDir) -> bool:
        return start.has(self.name)

    def receive(self, start: SharedDir, sender: str = "") -> T:
        """Reads the message, which must exist, without checking it. The agent uses `hook_messages.read`."""
        return cast(T, start.receive(self.name + sender))

    def receive_all(self, start: SharedDir) -> list[T]:
        return [start.receive(name) for name in start.names(self.name)]


# In the order in which a start writes them.
START_REQUEST = MessageFile("identity", StartRequest)
JOINED = MessageFile("joined-", Joined)
INSPECT = MessageFile("inspect-", Inspect)
INSPECTION = MessageFile("inspection-", Inspection)
DECISION = MessageFile("decision", Decision)
APPLIED = MessageFile("applied", Applied)
WARMED_UP = MessageFile("warm-", WarmedUp)
LAST_INSPECTION = MessageFile("inspected-", Inspection)
WORKER_ERROR = MessageFile("error-", WorkerError)
PROBE_RESULT = MessageFile("probe-", ProbeResult)
VERDICT = MessageFile("verdict", Verdict)
EXITED = MessageFile("exited-", Exited)


def unpatched_engine(release: str = "the engine") -> EngineInfo:
    """Describes an engine of which the hook has patched nothing."""
    points = PatchPoints(server=[], weights="", warm_up="the end of its warm-up", probe="its answer", missing=[])
    return EngineInfo(
        release=release, patch_points=points, single_rank=False, ranks_agree=False, probe=None, why_no_probe=""
    )


def answered(waves: list[Wave], prompts: str = "") -> ProbeResult:
    return ProbeResult(at=time.time(), result="answered", detail="", waves=waves, ranks=[], prompts=prompts)


def unanswered(result: Literal["unsupported", "inconclusive", "failed"], why: str) -> ProbeResult:
    """Returns a result with no answers. `why` is stored, so it must not quote the engine's reply."""
    return ProbeResult(at=time.time(), result=result, detail=why[:300], waves=[], ranks=[], prompts="")


def short_weights(digest: str) -> str:
    """One worker's part of a reference's `weights`. A program may name its weights by any text."""
    return digest and hashlib.sha256(ascii(digest).encode()).hexdigest()[:12]
