"""The kinds of signed, mutable document in a store.

A new field needs a default, and must be safe to lose: a release drops the fields that it does not know.
"""

import sys
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import force_setattr

from warmstart.model.answers import Reference
from warmstart.model.keys import Factors
from warmstart.model.messages import Inputs, Mark, PublisherInfo
from warmstart.model.reports import StartSummary
from warmstart.reasons import OpenEnum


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
    # The starts that got it as a Candidate, each with the time after which another start may take its place.
    trials: dict[str, float] = {}
    # Those of them that have failed. It is withheld until their cold retries report, or their places expire.
    failed_trials: list[str] = []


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
    # A reference was replaced, because a cold start disagreed with it too.
    ANSWER_DROPPED = "answer-dropped"
    # A generation was removed: its data was corrupt, retention ended it, or a person or its lender's removal did.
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
    # Whether warmstart or a person worded the detail. Otherwise it may quote an error, and `gc` erases that.
    worded: bool = False
    # For a strike: the start that failed, so that it counts once.
    start: str = ""


class Record(Struct, frozen=True):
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
    # When its kernels were last taken out of use. Those that it lent before then leave use too.
    withdrawn_at: float = 0.0
    # Removed generations, and when each was removed. Their data is deleted a grace period later.
    retired: dict[str, float] = {}
    evidence: list[Evidence] = []
    # The engine's image and the workload of its latest publish. They outlast that generation.
    image: str = ""
    workload: str = ""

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


class Usage(Struct, frozen=True):
    """Who used a key. It is stored apart, so that a hit does not write to the record."""

    hits: int = 0
    last_used: float = 0.0
    starts: list[StartSummary] = []
    # The latest starts' ids, so that a report sent twice counts once.
    counted: list[str] = []
    # Those of them whose engine had to be ended, so that a report sent twice gets the same reply.
    ended: list[str] = []
    trials: int = 0


class Member(Struct, frozen=True):
    """The latest start of one pod in a group."""

    start: str
    revision: str
    # The cache that it was granted. Through a cold retry, that of the start before.
    cache: Mark | None = field(default=None, name="failure")
    # Whether its own warm-up worked with that, and whether the server has answered.
    passed: bool = False
    answered: bool = field(default=False, name="confirmed")
    is_cold_retry: bool = False
    # Whether it found the trial slots taken. Its peers then try no Candidate either.
    had_no_slot: bool = False
    # Whether it was evicted, deleted or OOM-killed before any pod had failed.
    is_excused: bool = False
    # Whether its cache is only another key's kernels.
    has_borrowed: bool = False


class Group(Struct, frozen=True):
    """The mark that outlives a pod: that of a server's pods, or that of a pod whose container never restarts."""

    mark: Mark | None = None
    # For a single pod: its revision.
    revision: str = ""
    # For a server: its pods, and the latest start of the one that probes it.
    members: dict[str, Member] = {}
    leader_start: str = ""
    # In a document of its own for each set of settings: a cold server's answers, and the day that they were last used.
    references: list[Reference] = []
    day: int = 0


class TrialSlots(Struct, frozen=True):
    """The servers that are trying a model's Candidates, each with the time after which another may take its place."""

    holders: dict[str, float] = {}


class Workload(Struct, frozen=True):
    """The keys that a workload's pods had lately, or the launches of one command."""

    last_key: str = ""
    revision: str = ""
    recent_keys: list[str] = []
    # How many starts in a row brought a key that this revision had not had before.
    novel: int = 0
    # `keys.placeless` of the last key, so that the pods of one server count as one start.
    last_placeless: str = ""
    # For a command: how often in a row it has failed when it followed a plan, and when it did so last.
    failures: int = 0
    failed_at: float = 0.0


class InputList(Struct, frozen=True):
    """What cold starts have loaded after their key was measured."""

    inputs: Inputs = []
