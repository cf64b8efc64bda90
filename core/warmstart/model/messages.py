"""The messages between an agent and the registry, in one process or over the gateway's API.

A new field needs a default, since the previous release ignores it and does not send it.

Text in a message may be stored, so it holds only what warmstart itself words: never an error's message, nor a setting's
value. The fields with a second name have it so that the free text of the previous release's agents is not read.
"""

from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct, field

from warmstart.archive.manifest import MAX_OBJECT_BYTES, Blobs, Digest
from warmstart.model.answers import Answer, Reference
from warmstart.model.diagnoses import advice_for
from warmstart.model.keys import Difference
from warmstart.policy import Limits
from warmstart.reasons import Outcome, Publication, Reason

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
    # Set if a failure replaces the pod. Its agent is then gone too, so the registry must remember the failure.
    group: str = ""
    is_job: bool = False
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
        """A sentence with each phase, and in brackets that of the cold start."""
        theirs = cold.phases() if cold else {}
        parts = [
            f"{name} {each:.1f}" + (f" ({theirs[name]:.1f})" if theirs else "") for name, each in self.phases().items()
        ]
        beside = f" (cold: {cold.ready_seconds:.1f} s)" if cold and cold.ready_seconds else ""
        return f"Ready in {self.ready_seconds:.1f} s{beside}: {', '.join(parts)}." if parts else ""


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
    # How many borrowings in a row have added kernels to it without knowing which of them were used.
    blind_borrowings: Count = 0


class Offer(Struct, frozen=True):
    """A generation that can be downloaded."""

    key: Digest
    generation: Id
    build: PublisherInfo
    validated: bool
    # Whether it was published without torch.compile's cache.
    reduced: bool = False


class Suspect(Struct, frozen=True):
    """A failed warm start. The next, cold start shows whether the cache was the cause."""

    start: Id
    key: Digest
    generation: Id
    reason: Reason
    error: Text = field(default="", name="trace")
    # Set if it was ended for its answers: those, and the reference for its weights if there was one.
    answered: Reference | None = None
    expected: Reference | None = None
    # Whether it failed after its verdict, while it served.
    late: bool = False
    # How long it had served if it was late, and how long it had warmed up if it hung or was stopped. Otherwise 0.
    seconds: Seconds = 0.0
    # Whether the generation was a Candidate then.
    on_trial: bool = False


class PrefetchReply(Struct, frozen=True):
    """What a pod will probably be granted, so that its download can begin early."""

    offers: list[Offer] = []
    limits: Limits = field(default_factory=Limits)
    # What the namespace's engines have loaded lately, so that the hook can hash it during the imports.
    inputs: Inputs = []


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
    suspect: Suspect | None = None
    limits: Limits = field(default_factory=Limits)
    # The policy's `ignoreFactors`.
    ignored: list[str] = []
    # Whether the offer is a reduced generation that a full one may now replace.
    wants_full: bool = False
    # Whether a start without an offer may use a cache that its image or a volume holds. A Job's must build one.
    may_use_own: bool = False
    # Whether one of the key's latest cold starts failed in the wide probe, so that this one must not be asked widely.
    probe_has_failed: bool = False


class Report(Struct, frozen=True):
    """How one start went.

    These combinations are valid:

    | `outcome` | `reason` | `generation` | `proven` |
    |---|---|---|---|
    | hit | validated | a validated one | unless the probe gave no result |
    | partial | compiled-more, reduced-cache | a validated one | likewise |
    | trial | trial-passed, or probe-inconclusive if not proven | a Candidate | likewise |
    | unused | not-loaded | either | likewise |
    | miss | why no cache was restored | only if one was granted and did not arrive | if the cold start passed |
    | failed | warm-crash, warm-hang, wrong-answer, unchecked | the restored one | never |
    | failed | early-failure, compile-failure, cold-failure, probe-failure, out-of-memory | if one was granted | never |
    | skipped | why warmstart left the start alone | if one was granted | never |

    - `key` and `factors` are empty only if the engine was not identified. Nothing is stored for such a report.
    - `was_trial` is set if `generation` is a Candidate, whatever the outcome.
    - `proof` and `proof_detail` go with `proven`.
    - `error` goes with failed, `failure` with its first row, and `stop` with interrupted.
    - `damaged` goes with damaged-object, and `reference` with a proven miss.
    - `suspect` may go with any outcome. `convicts` needs `suspect` and a proven miss.
    - `saved_seconds` goes with hit, partial, trial and unused.
    """

    start: Id
    outcome: Outcome
    reason: Reason
    detail: Text = field(default="", name="note")
    key: OptionalKey = ""
    factors: BoundedFactors = {}
    # The generation that was granted, whether or not it arrived.
    generation: Id | None = None
    was_trial: bool = False
    # Whether the engine warmed up and then answered the probe well, or cannot be probed.
    proven: bool = False
    timings: Timings = field(default_factory=Timings)
    saved_seconds: Seconds = 0.0
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    restored_bytes: Count = 0
    # The exception's class and frames, and the name of a diagnosis if one matched.
    error: Text = field(default="", name="trace")
    # This cold start's answers, for trials with the same weights.
    reference: Reference | None = None
    # The pack or manifest that was missing or corrupt.
    damaged: Digest | None = None
    # The earlier failure that this start is the cold retry of.
    suspect: Suspect | None = None
    # Whether the cold retry shows that the cache caused the failure.
    convicts: bool = False
    # The value of a `Proof`, and why a stronger one was not possible.
    proof: Name = ""
    proof_detail: Name = field(default="", name="proof_note")
    # The patch points that the engine reached.
    reached: Annotated[list[Name], Meta(max_length=32)] = []
    # The cold start of the generation's publisher.
    cold: Timings | None = None
    # The key whose kernels a miss borrowed.
    lender: OptionalKey = ""
    # All that is known of this start's warm failure.
    failure: Suspect | None = None
    # An end on a restored cache that may have been anyone's doing. It counts only if it repeats.
    stop: Suspect | None = None
    # Whether a cold start's answer was invalid. In a server that spans pods, a peer's cache may be the cause.
    bad_answer: bool = False
    # Whether it tells what became of a start that was reported before. It has an id of its own, and is no start.
    follow_up: bool = False

    @property
    def is_shown(self) -> bool:
        """A follow-up is news to the user only if it is a failure."""
        return not self.follow_up or self.outcome is Outcome.FAILED

    def message(self) -> str:
        return f"{self.reason.sentence(self.detail[:700])} {advice_for(self.error)}".rstrip()


class Receipt(Struct, frozen=True):
    """The registry's reply to a report, with the message for the user."""

    message: str
    differences: list[Difference] = []
    # Whether the engine must be ended: it answers badly, and a peer in another pod has a restored cache.
    end_engine: bool = False
    # The start's key. A cold start has another than its grant's if it has loaded more code since.
    key: OptionalKey = ""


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


class RegistryClient(Protocol):
    """The registry, as one caller sees it."""

    def prefetch(self) -> PrefetchReply: ...

    def inputs(self, request: InputsRequest) -> InputsReply: ...

    def acquire(self, request: AcquireRequest) -> Grant: ...

    def borrow(self, request: AcquireRequest) -> Loans: ...

    def report(self, report: Report) -> Receipt: ...

    def damaged(self, damage: Damage) -> None: ...

    def in_use(self, message: InUse) -> None: ...

    def lease(self, request: LeaseRequest) -> Lease: ...

    def commit(self, commit: Commit) -> None: ...

    def published(self, report: PublishReport) -> None: ...

    def blobs(self, key: str, generation: str) -> Blobs: ...

    def for_builds(self) -> "RegistryClient":
        """The registry of what depends on the installed builds alone. Its generations need no trial."""
