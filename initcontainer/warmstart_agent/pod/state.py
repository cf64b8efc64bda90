"""What the agent knows. Every type here is immutable, and only `Journal.update` replaces the current state."""

from enum import StrEnum

from msgspec import Struct, field

from warmstart.model import keys
from warmstart.model.keys import Factors
from warmstart.model.messages import Grant, Loan, Mark, Offer, PublisherInfo, PublishReport
from warmstart.model.reports import Report
from warmstart.reasons import Publication
from warmstart_hook import messages
from warmstart_hook.messages import EngineInfo, Inspection, Overlap, Verdict


class Phase(StrEnum):
    """Where the latest start is, in order. A start may leave phases out, and a new one begins at WARMING_UP."""

    # No worker has asked for a cache yet.
    IDLE = "idle"
    # The hook has its decision, and the workers load weights and compile.
    WARMING_UP = "warming-up"
    # All workers are warm, and the probe's result is awaited.
    PROBING = "probing"
    # The report is queued, and the start has yet to clear its own mark, or to get further than another's.
    WATCHED = "watched"
    # Nothing more is to be decided about it.
    JUDGED = "judged"
    # All of its workers have exited.
    ENDED = "ended"

    @property
    def awaits_verdict(self) -> bool:
        return self in (Phase.WARMING_UP, Phase.PROBING)


class Plan(Struct, frozen=True):
    """What was decided for a start."""

    start: str
    factors: Factors
    # If its offer did not arrive, its reason and detail say why not.
    grant: Grant
    engine: EngineInfo = field(default_factory=messages.unpatched_engine)
    gpus: int = 0
    launched_at: float = 0.0
    # The mark that this start found.
    tested: Mark | None = None
    # Whether an answer will follow the warm-up. A batch job and a headless pod give none.
    will_answer: bool = False
    # Whether the offered generation was verified and handed to the hook.
    staged: bool = False
    # The generation of another key whose kernels were staged instead, and a phrase about them for the user.
    loan: Loan | None = None
    borrowed: str = ""
    restore_seconds: float = 0.0
    restored_bytes: int = 0
    # The digest of an object that failed verification.
    damaged: str | None = None
    # What the `lazy_code` factors were measured from.
    inputs: list[str] = []
    # Whether the wide probe may have ended an earlier cold start, so that this one is asked one question.
    probe_has_failed: bool = False
    # None unless the engine's own server has launched it, with the overlap on.
    overlap: Overlap | None = None

    @property
    def configuration(self) -> str:
        """Tells a restarted engine from another one of the same pod."""
        return keys.configuration(keys.relevant(self.factors, self.grant.ignored))

    @property
    def lender(self) -> Offer | None:
        return self.loan.offer if self.loan else None

    @property
    def source(self) -> Offer | None:
        """The generation that the staged files came from."""
        return self.grant.offer or self.lender


class PublishTask(Struct, frozen=True):
    """A proven start's cache is to be published, and again whenever it has grown."""

    publisher: PublisherInfo
    # The id of the next upload. It stays the same across attempts, so that they keep one lease.
    generation: str
    proven_at: float
    # The generation that was restored, or published last.
    parent: str | None
    due_at: float
    # Those of the key. A cold start knows them only once it has loaded all of its code.
    factors: Factors
    inputs: list[str]
    # What the hook saw as the start was proven. It stands in for a new look once the engine has exited.
    inspection: Inspection | None = None
    # Whether the parent lacks torch.compile's cache on purpose, so that those files do not count as new.
    reduced: bool = False
    # Whether graphs were compiled that the parent lacks. That counts as growth even without a new kernel.
    has_new_graphs: bool = False
    failures: int = 0
    # Whether the generation that it is to replace goes only once another pod has reported.
    awaits_peer: bool = False
    last_result: Publication | None = None


class StartState(Struct, frozen=True):
    """All that belongs to one start."""

    plan: Plan
    phase: Phase = Phase.WARMING_UP
    # The node's count of OOM kills, and when it last rose during this start.
    oom_kills: int = 0
    oom_kill_at: float = 0.0
    # Set once the phase no longer awaits it.
    verdict: Verdict | None = None
    publish_task: PublishTask | None = None
    # Its key as the registry has recorded it. See `Receipt.key`.
    key: str = ""
    # The value of its `Proof`, if it was proven.
    proof: str = ""
    # Whether it failed with what the next start will not get: a cache, or the wide probe.
    is_worth_a_retry: bool = False
    # When a watched engine was first seen to be gone.
    gone_at: float = 0.0

    def is_publishing(self, now: float) -> bool:
        """Whether it has something to publish now. A cold retry waits until the cache that it tests is judged."""
        is_testing = self.phase is Phase.WATCHED and self.plan.tested is not None
        return self.publish_task is not None and self.publish_task.due_at <= now and not is_testing


class QueuedReport(Struct, frozen=True):
    """A report that the registry has not accepted yet, of a start or of an attempt to publish."""

    report: Report | None = None
    published: PublishReport | None = None


class AgentState(Struct, frozen=True, forbid_unknown_fields=True):
    """The latest start, and what outlasts it."""

    start: StartState | None = None
    # Earlier starts whose cache is still to be published.
    unpublished: list[StartState] = []
    # How many starts the pod has had, and a digest of the factors of each of the latest.
    starts: int = 0
    keys: list[str] = []
    # By `Plan.configuration`. A mark is written before its cache is restored, and stays unless the start finishes.
    marks: dict[str, Mark] = {}
    # The generations that have had a strike here, each with the time until which this pod does not take it.
    avoid: dict[str, float] = {}
    # The configuration whose engine last failed on the wide probe.
    failed_probe: str = ""
    # The command that last failed with a plan, and the time until which it gets none here.
    withheld: dict[str, float] = {}
    outbox: list[QueuedReport] = []
    # The engines that could not have the cache, and have been reported.
    second_engines: list[str] = []

    def all_starts(self) -> list[StartState]:
        return [*self.unpublished, *filter(None, [self.start])]
