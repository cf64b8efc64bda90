"""The messages between an agent and the registry, in one process or over the gateway's API.

A new field needs a default, since the previous release ignores it and does not send it.

Text in a message may be stored, so it holds only what warmstart itself words: never an error's message, nor a setting's
value. The fields with a second name have it so that the free text of the previous release's agents is not read.
"""

from enum import IntEnum, StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from warmstart.archive.manifest import MAX_OBJECT_BYTES, Digest
from warmstart.model.answers import Answer, Reference
from warmstart.policy import Limits
from warmstart.reasons import Publication, Reason

MAX_TEXT = 8000
MAX_SECONDS = 1e7
# Precedes the name of a gateway operation for `RegistryClient.for_builds`.
FOR_BUILDS = "build-"

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
OptionalKey = Annotated[str, Meta(pattern=r"^([0-9a-f]{64})?\Z")]
Name = Annotated[str, Meta(max_length=300)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=0, le=1 << 53)]
MAX_REFERENCES = 8
MAX_LENDERS = 8
MAX_INPUTS = 8000
# What engines load after their key is measured: module names, entry-point groups and paths.
Inputs = Annotated[list[Annotated[str, Meta(max_length=1024)]], Meta(max_length=MAX_INPUTS)]
BoundedFactors = Annotated[dict[Name, Name], Meta(max_length=4000)]


class Caller(Struct, frozen=True):
    """The pod that makes a request. The gateway reads all of this from the pod that the token is bound to."""

    namespace: str
    pod: str
    workload: str
    revision: str = ""
    # This pod's index or role, in a server that spans pods.
    member: str = ""
    # The server that it is one pod of, where its workload has several.
    group: str = ""
    # Whether its container never restarts. A new pod then takes its place, and has to be given its mark.
    is_replaced: bool = False
    is_job: bool = False
    image: str = ""
    # For a pod whose workload runs once, as a Job does: its engine's image.
    one_off_image: str = ""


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
    # From the launch until a worker asks for its cache, and from its reply until the weights are loaded.
    imports_seconds: Seconds = 0.0
    weights_seconds: Seconds = 0.0
    # The part of `compile_seconds` in which graphs were compiled or loaded.
    graphs_seconds: Seconds = 0.0
    # From the end of warm-up until the probe is answered. A server sets itself up in that time too.
    probe_seconds: Seconds = 0.0

    def phases(self) -> dict[str, float]:
        """The start's phases in order. Empty if its agent did not measure them."""
        found = {
            "imports": self.imports_seconds,
            "wait": self.wait_seconds,
            "weights": self.weights_seconds,
            "compile or load": self.graphs_seconds,
            "warm-up and graph capture": max(self.compile_seconds - self.graphs_seconds, 0.0),
            "probe": self.probe_seconds,
        }
        return found if self.imports_seconds else {}

    def summary(self, cold: "Timings | None") -> str:
        """A sentence with the whole time, that of the cold start, and the longest phase."""
        if not (phases := self.phases()):
            return ""
        longest = max(phases, key=phases.__getitem__)
        beside = f" (cold: {cold.ready_seconds:.1f} s)" if cold and cold.ready_seconds else ""
        return f"Ready in {self.ready_seconds:.1f} s{beside}. Longest phase: {longest}, {phases[longest]:.1f} s."


class PublisherInfo(Struct, frozen=True):
    """A generation's manifest, and what its publisher measured in the cold start."""

    manifest: Digest
    cold: Timings = field(default_factory=Timings)
    # What cold starts answered, for each of the latest sets of weights.
    references: Annotated[list[Reference], Meta(max_length=MAX_REFERENCES)] = []
    # The one reference of a generation that has no `references`, as stores hold them.
    weights: Name = ""
    answer: Answer = []
    # How many graphs the cold start compiled. 0 if unknown.
    graphs: Count = 0
    # Each key whose kernels it holds, directly or through another borrower, and when they were lent.
    lenders: Annotated[dict[Digest, float], Meta(max_length=MAX_LENDERS)] = {}


class Offer(Struct, frozen=True):
    """A generation that can be downloaded."""

    key: Digest
    generation: Id
    build: PublisherInfo
    validated: bool
    # Whether it was published without torch.compile's cache.
    reduced: bool = False


class Stage(IntEnum):
    """How far a start has come."""

    RESTORED = 0
    WEIGHTS_LOADED = 1
    ANSWERED = 2


class Mark(Struct, frozen=True):
    """A start on a restored cache that has not finished. The start that finds it is cold, and so tests that cache."""

    start: Id
    key: Digest
    generation: Id
    # How it ended, as far as that was seen.
    reason: Reason = Reason.INTERRUPTED
    error: Text = field(default="", name="trace")
    stage: Stage = Stage.WEIGHTS_LOADED
    # How long it served after its answer.
    seconds: Seconds = 0.0
    # Whether the generation was a Candidate then.
    on_trial: bool = False
    # Whether an OOM kill or an eviction ended it. It then leads to no strike.
    is_excused: bool = False
    # Set if it was ended for its answers: those, and the reference for its weights if there was one.
    answered: Reference | None = None
    expected: Reference | None = None


class PrefetchReply(Struct, frozen=True):
    """What a pod will probably be granted, so that its download can begin early."""

    offers: list[Offer] = []
    limits: Limits = field(default_factory=Limits)
    # What the namespace's engines have loaded lately, so that the hook can hash it during the imports.
    inputs: Inputs = []
    # False in a mode in which no start gets a cache.
    loads: bool = True


class LaunchRequest(Struct, frozen=True):
    """Asks which cache a server's command has used last. `command` is the hook's digest of it."""

    command: Digest


class LaunchReply(Struct, frozen=True):
    """The generations whose plan a launch may follow."""

    offers: list[Offer] = []
    limits: Limits = field(default_factory=Limits)
    # Whether it gets none, since it has failed with one lately.
    is_withheld: bool = False


class LaunchResult(Struct, frozen=True):
    """How a launch went."""

    command: Digest
    had_plan: bool
    # Those with which it has served. Empty if it has failed.
    factors: BoundedFactors


class InputsRequest(Struct, frozen=True):
    """Asks what else counts in the key of a start with these factors."""

    factors: BoundedFactors


class InputsReply(Struct, frozen=True):
    """What cold starts with the same `keys.configuration` have loaded after their key was measured."""

    inputs: Inputs = []
    # The policy's `ignoreFactors`.
    ignored: list[str] = []


class AcquireRequest(Struct, frozen=True):
    """An agent's request for the cache of one start."""

    start: Id
    factors: BoundedFactors
    # Whether the engine has run in this pod before. A restart gets no Candidate.
    restarted: bool = False
    # Whether this is the cold retry after a failure, which gets no cache at all.
    cold: bool = False
    # Generations that have failed this pod before.
    avoid: Annotated[list[Id], Meta(max_length=32)] = []


class Grant(Struct, frozen=True):
    """The registry's reply to a start: a generation to load, or the reason for none.

    With an offer, `reason` is the one that the start reports if all goes well.
    """

    key: OptionalKey
    reason: Reason
    detail: Text = ""
    offer: Offer | None = None
    # The mark that an earlier pod has left for this start.
    mark: Mark | None = field(default=None, name="suspect")
    limits: Limits = field(default_factory=Limits)
    # The policy's `ignoreFactors`.
    ignored: list[str] = []
    # Whether the offer is a reduced generation that a full one may now replace.
    wants_full: bool = False
    # Whether one of the key's latest cold starts failed in the wide probe, so that this one must not be asked widely.
    probe_has_failed: bool = False
    # Whether the mode lets a cold start publish. Only then is it asked widely.
    may_publish: bool = True


class Loan(Struct, frozen=True):
    """Another key's validated generation, whose kernels a start may take."""

    offer: Offer
    # The workload that published it.
    workload: Name
    # The lender's `keys.code`, which the borrower must have too, and the inputs from which that is measured.
    code: BoundedFactors
    inputs: Inputs
    # The `lenders` of a generation that holds these kernels.
    lenders: dict[Digest, float]


class Loans(Struct, frozen=True):
    """The nearest lenders, best first."""

    loans: list[Loan] = []


class Damage(Struct, frozen=True):
    """Says that a pack or a manifest of the builds' entry was missing or corrupt."""

    key: Digest
    generation: Id
    digest: Digest


class InUse(Struct, frozen=True):
    """Says that an engine still serves from a key's cache, so that retention keeps it."""

    key: Digest


class LeaseRequest(Struct, frozen=True):
    """An agent's request to be the one that publishes a key."""

    # Chosen by the agent, so that asking twice is harmless.
    generation: Id
    factors: BoundedFactors
    # The validated generation that these files were restored from, if any.
    parent: Id | None = None
    # What the `lazy_code` factors were measured from, absent ones included. Later starts need it to find the key.
    inputs: Inputs = []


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


class Doing(StrEnum):
    """The phases between an engine's request for a cache and its report."""

    WEIGHTS = "loading weights"
    COMPILING = "compiling and warming up"
    LOADING = "warming up on a cache"
    PROBE = "answering the probe"


class Activity(Struct, frozen=True):
    """What a start is doing, and for how long it has."""

    start: Id
    doing: Doing
    seconds: Seconds = 0.0
    # When that began, by the gateway's clock.
    since: float = 0.0


class PublishReport(Struct, frozen=True):
    """The result of an attempt to publish."""

    start: Id
    key: Digest
    result: Publication
    detail: Text = field(default="", name="note")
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
    # Whether its server is part of warmstart, and so is never reached through a proxy.
    direct: bool = False


class Problem(Struct, frozen=True):
    """The body of every error that the gateway answers with."""

    reason: Reason
    detail: str
