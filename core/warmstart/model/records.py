"""The four kinds of signed, mutable document in a store.

A new field needs a default, and must be safe to lose: the first release drops it. `docs/format.md` has the rules.
"""

import sys
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import force_setattr

from warmstart.model.keys import Difference, Factors
from warmstart.model.messages import PublisherInfo, Suspect, Timings
from warmstart.reasons import OpenEnum, Outcome, Reason

# Raise it in a release that sets `Document.min_writer` to keep older ones from changing a document.
WRITER_VERSION = 1


class Document(Struct, frozen=True, kw_only=True):
    """The base of all stored documents. Rules change one with `replace`, which keeps the fields that they ignore."""

    # A release with a lower WRITER_VERSION may read this document, but neither change nor delete it.
    min_writer: int = 0


class State(StrEnum):
    """The state of an entry, as users see it."""

    EMPTY = "Empty"
    CANDIDATE = "Candidate"
    VALIDATED = "Validated"
    QUARANTINED = "Quarantined"
    UNCACHEABLE = "Uncacheable"


class Generation(Struct, frozen=True):
    """One published version of a key's cache."""

    id: str
    build: PublisherInfo
    publisher: str
    namespace: str
    workload: str
    published_at: float
    files: int
    # In bytes: unpacked, and as stored.
    size: int
    stored: int
    # Whether it was published without torch.compile's cache.
    reduced: bool = False
    # The starts that are trying this Candidate, each with the time after which another start may take its place.
    trials: dict[str, float] = {}
    # Those of them that have failed, and whose cold retry has not reported yet.
    failed_trials: list[str] = []
    # Failed starts that a cold retry blamed on it, and that still count.
    strikes: list[str] = []


class Upload(Struct, frozen=True):
    """The lease of the one pod that may publish."""

    generation: str
    expires_at: float
    reduced: bool
    # Whether it adds kernels to the validated generation.
    grows: bool


class EvidenceKind(OpenEnum):
    """What can happen to an entry."""

    PUBLISHED = "published"
    VALIDATED = "validated"
    STRIKE = "strike"
    QUARANTINED = "quarantined"
    RELEASED = "released"
    # The publisher's probe answer was dropped, because a cold start disagreed with it too.
    ANSWER_DROPPED = "answer-dropped"
    # A generation was removed: its data was corrupt, retention ended it, or a person asked for that.
    DAMAGED = "damaged"
    EXPIRED = "expired"
    DISCARDED = "discarded"


class Evidence(Struct, frozen=True):
    """One event in an entry's history."""

    at: float
    what: EvidenceKind
    by: str
    generation: str = ""
    detail: str = ""


class Record(Document, frozen=True):
    """The state of one key: its generations, its lease and its history."""

    factors: Factors = {}
    validated: Generation | None = None
    candidate: Generation | None = None
    upload: Upload | None = None
    # Generations published since the key was last empty.
    generations: int = 0
    quarantines: int = 0
    uncacheable_until: float = 0.0
    # Set by `warmstart quarantine`, and cleared only by `warmstart release`.
    held: bool = False
    # Set by `warmstart pin`. Retention leaves the entry alone.
    pinned: bool = False
    # Removed generations, and when each was removed. Their data is deleted a grace period later.
    retired: dict[str, float] = {}
    evidence: list[Evidence] = []

    def __post_init__(self) -> None:
        """Interns the factors to save memory: the controller holds every record, and they share most factors."""
        if self.factors:
            names, values = map(sys.intern, self.factors), map(sys.intern, self.factors.values())
            force_setattr(self, "factors", dict(zip(names, values, strict=True)))

    def live(self) -> list[Generation]:
        return [generation for generation in (self.validated, self.candidate) if generation]

    def find(self, generation: str | None) -> Generation | None:
        return next((live for live in self.live() if live.id == generation), None)

    def state(self, now: float) -> State:
        if self.held:
            return State.QUARANTINED
        if self.validated:
            return State.VALIDATED
        if self.candidate:
            return State.CANDIDATE
        if self.uncacheable_until > now:
            return State.UNCACHEABLE
        return State.QUARANTINED if self.quarantines else State.EMPTY


class PastStart(Struct, frozen=True):
    """One of a key's latest starts."""

    at: float
    pod: str
    outcome: Outcome
    reason: Reason
    message: str
    differences: list[Difference] = []
    # Its own, and those of the cold start that published the cache that it was granted.
    timings: Timings | None = None
    cold: Timings | None = None


class Usage(Document, frozen=True):
    """Who used a key. It is stored apart, so that a hit does not write to the record."""

    hits: int = 0
    last_used: float = 0.0
    starts: list[PastStart] = []
    # The latest starts' ids, so that a report sent twice counts once.
    counted: list[str] = []


class Member(Struct, frozen=True):
    """The latest warm or failed start of one pod in a group."""

    start: str
    revision: str
    key: str = ""
    generation: str = ""
    # Whether that start reported success.
    confirmed: bool = False
    failure: Suspect | None = None
    on_trial: bool = False
    # A headless pod's success counts once both hold: its warm-up has passed, and its leader has answered well.
    passed: bool = False
    answered: bool = False


class Stop(Struct, frozen=True):
    """A start on this generation was stopped. Another stop before `until` counts against it, unless it is excused."""

    generation: str
    until: float
    excused: bool = False


class Group(Document, frozen=True):
    """The latest starts of a server whose pods are all replaced when one fails."""

    members: dict[str, Member] = {}
    stops: dict[str, Stop] = {}
    # The latest start of the pod that probes a server that spans pods.
    leader_start: str = ""


class Workload(Document, frozen=True):
    """The keys that a workload's pods had lately."""

    last_key: str = ""
    revision: str = ""
    recent_keys: list[str] = []
    # How many starts in a row brought a key that this revision had not had before.
    novel: int = 0
    # `keys.placeless` of the last key, so that the pods of one server count as one start.
    last_placeless: str = ""
