"""What an agent and the registry say to each other, in one process or over the gateway's API.

Fields may be added, with defaults. Unknown fields are ignored, so old agents work against a new gateway.
"""

from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct, field

from warmstart.archive.manifest import MAX_OBJECT_BYTES, Blobs, Digest
from warmstart.model.answers import Answer
from warmstart.model.diagnoses import advice_for
from warmstart.model.keys import Difference
from warmstart.policy import Limits
from warmstart.reasons import Outcome, Publication, Reason

MAX_TEXT = 8000

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
OptionalKey = Annotated[str, Meta(pattern=r"^([0-9a-f]{64})?\Z")]
Name = Annotated[str, Meta(max_length=300)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Seconds = Annotated[float, Meta(ge=0, le=1e7)]
Count = Annotated[int, Meta(ge=0, le=1 << 53)]
BoundedFactors = Annotated[dict[Name, Name], Meta(max_length=4000)]


class Caller(Struct, frozen=True):
    """Who asks. In a cluster the gateway reads all of it from the pod that the token is bound to."""

    namespace: str
    pod: str
    workload: str
    revision: str = ""
    # Which pod of a server that spans pods this is.
    member: str = ""
    # Set where a failure replaces the pod, so that only the registry can remember it.
    group: str = ""
    is_job: bool = False


class Timings(Struct, frozen=True):
    """How long the parts of a start took."""

    # How long the engine waited for warmstart.
    wait_seconds: Seconds = 0.0
    # Download and verification, most of it before the engine asks.
    restore_seconds: Seconds = 0.0
    # From loaded weights to the end of warm-up: the phase that a cache shortens.
    compile_seconds: Seconds = 0.0
    # From the engine's launch until it serves.
    ready_seconds: Seconds = 0.0


class PublisherInfo(Struct, frozen=True):
    """What the publisher of a generation says about it."""

    manifest: Digest
    cold: Timings = field(default_factory=Timings)
    weights: Name = ""
    answer: Answer = []
    # How many graphs the cold start compiled. 0 where that is not known.
    graphs: Count = 0


class Offer(Struct, frozen=True):
    """A generation that can be downloaded."""

    key: Digest
    generation: Id
    build: PublisherInfo
    validated: bool
    reduced: bool = False


class Suspect(Struct, frozen=True):
    """A failed warm start that awaits the result of a cold one."""

    start: Id
    key: Digest
    generation: Id
    reason: Reason
    error: Text = ""
    # The publisher's answer, if differing from it was the failure. The cold start must agree with it to convict.
    contradicted: PublisherInfo | None = None


class PrefetchReply(Struct, frozen=True):
    """What a pod will probably be granted, so that its download can begin early."""

    offers: list[Offer] = []
    limits: Limits = field(default_factory=Limits)


class AcquireRequest(Struct, frozen=True):
    """An agent's request for the cache of one start."""

    start: Id
    factors: BoundedFactors
    restarted: bool = False
    cold: bool = False
    # Generations that have failed this pod before.
    avoid: Annotated[list[Id], Meta(max_length=32)] = []


class Grant(Struct, frozen=True):
    """The registry's reply to a start: a generation to load, or the reason for none."""

    key: OptionalKey
    reason: Reason
    detail: Text = ""
    offer: Offer | None = None
    suspect: Suspect | None = None
    limits: Limits = field(default_factory=Limits)
    ignored: list[str] = []


class Report(Struct, frozen=True):
    """How one start went."""

    start: Id
    outcome: Outcome
    reason: Reason
    detail: Text = ""
    key: OptionalKey = ""
    factors: BoundedFactors = {}
    # The generation that was granted, whether or not it arrived.
    generation: Id | None = None
    was_trial: bool = False
    # Whether the engine warmed up and gave a good answer, or has no port to ask.
    proven: bool = False
    timings: Timings = field(default_factory=Timings)
    saved_seconds: Seconds = 0.0
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    restored_bytes: Count = 0
    error: Text = ""
    contradicted: PublisherInfo | None = None
    damaged: Digest | None = None
    # This start was the cold retry after that failure.
    suspect: Suspect | None = None
    # Whether the cold retry shows that the cache caused the failure.
    convicts: bool = False
    # How far a proven start was checked, as the value of a `Proof`, and why no further.
    proof: Name = ""
    proof_detail: Name = ""
    # The patch points that the engine reached.
    reached: Annotated[list[Name], Meta(max_length=32)] = []

    def message(self) -> str:
        return f"{self.reason.sentence(self.detail[:700])} {advice_for(self.error)}".rstrip()


class Receipt(Struct, frozen=True):
    """The registry's reply to a report, with the message for the user."""

    message: str
    differences: list[Difference] = []


class LeaseRequest(Struct, frozen=True):
    """An agent's request to be the one that publishes a key."""

    # Chosen by the agent, so that asking twice is harmless.
    generation: Id
    factors: BoundedFactors
    parent: Id | None = None


class Lease(Struct, frozen=True):
    """Permission to publish, or the reason for refusing it."""

    key: Digest
    refusal: Publication | None = None
    detail: Text = ""
    reduced: bool = False


class Commit(Struct, frozen=True):
    """Says that a generation's upload is complete."""

    key: Digest
    generation: Id
    build: PublisherInfo


class PublishReport(Struct, frozen=True):
    """What became of an attempt to publish."""

    start: Id
    key: Digest
    result: Publication
    detail: Text = ""
    seconds: Seconds = 0.0
    stored_bytes: Count = 0


class LinkRequest(Struct, frozen=True):
    """An agent's request for a presigned URL."""

    key: Digest
    generation: Id
    digest: Digest
    method: Literal["GET", "PUT"] = "GET"
    size: Annotated[int, Meta(ge=0, le=MAX_OBJECT_BYTES)] = 0


class Link(Struct, frozen=True):
    """A presigned URL, with what is needed to use it."""

    url: str
    headers: dict[str, str] = {}
    ca_pem: str = ""


class Problem(Struct, frozen=True):
    """The body of every error that the gateway answers with."""

    reason: Reason
    detail: str


class RegistryClient(Protocol):
    """The registry, as one caller sees it."""

    def guess(self) -> PrefetchReply: ...

    def acquire(self, ask: AcquireRequest) -> Grant: ...

    def report(self, report: Report) -> Receipt: ...

    def lease(self, request: LeaseRequest) -> Lease: ...

    def commit(self, commit: Commit) -> None: ...

    def published(self, report: PublishReport) -> None: ...

    def blobs(self, key: str, generation: str) -> Blobs: ...
