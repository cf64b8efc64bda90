"""How a start went: the agent's report with one type for each outcome, and the summary that users are shown."""

from enum import IntEnum
from typing import Annotated, ClassVar

from msgspec import Meta, Struct, field

from warmstart.archive.manifest import Digest
from warmstart.model.answers import Reference
from warmstart.model.diagnoses import advice_for
from warmstart.model.keys import Difference
from warmstart.model.messages import BoundedFactors, Count, Id, Mark, Name, OptionalKey, Seconds, Text, Timings
from warmstart.reasons import Outcome, Reason


class _Report(Struct, frozen=True, tag_field="outcome"):
    """What every report of a start has. `key` and `factors` are empty only if the engine was not identified."""

    outcome: ClassVar[Outcome]

    start: Id
    reason: Reason
    detail: Text = field(default="", name="note")
    key: OptionalKey = ""
    factors: BoundedFactors = {}
    # The generation that was granted, whether or not it arrived, and whether that is a Candidate.
    generation: Id | None = None
    was_trial: bool = False
    # Its own, and those of the generation's publisher.
    timings: Timings = field(default_factory=Timings)
    cold: Timings | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    restored_bytes: Count = 0
    # The key whose kernels it borrowed.
    lender: OptionalKey = ""
    # The pack or manifest that was missing or corrupt.
    damaged: Digest | None = None
    # The patch points that the engine reached.
    reached: Annotated[list[Name], Meta(max_length=32)] = []
    # The mark that this cold start has come far enough to settle.
    tested: Mark | None = field(default=None, name="suspect")
    # Whether it tells what became of a start that was reported before. It has an id of its own, and is no start.
    follow_up: bool = False

    @property
    def is_shown(self) -> bool:
        """Whether the user is told of it. A follow-up is news only if it is a failure."""
        return not self.follow_up or self.outcome is Outcome.FAILED

    def message(self) -> str:
        return self.reason.sentence(self.detail[:700])


class Served(_Report, frozen=True):
    """The engine came up."""

    # Whether it warmed up and then answered the probe well, or cannot be probed.
    proven: bool = False
    # If so, the value of a `Proof`, and why a stronger one was not possible.
    proof: Name = ""
    proof_detail: Name = field(default="", name="proof_note")
    saved_seconds: Seconds = 0.0


class Hit(Served, frozen=True, tag="hit"):
    """It loaded a validated cache, and compiled nothing."""

    outcome = Outcome.HIT


class Partial(Served, frozen=True, tag="partial"):
    """It loaded a validated cache, and compiled something more."""

    outcome = Outcome.PARTIAL


class Trial(Served, frozen=True, tag="trial"):
    """It loaded a Candidate."""

    outcome = Outcome.TRIAL


class Unused(Served, frozen=True, tag="unused"):
    """It compiled the whole model, though a cache was restored."""

    outcome = Outcome.UNUSED


class Miss(Served, frozen=True, tag="miss"):
    """It had no cache of its key. The reason says why."""

    outcome = Outcome.MISS

    # Its answers, for trials with the same weights.
    reference: Reference | None = None
    # Whether it got further than the mark that it tested.
    convicts: bool = False
    # Whether its answer was invalid. In a server that spans pods, a peer's cache may be the cause.
    bad_answer: bool = False
    # In such a server: its answers, also if they are no reference, as with borrowed kernels.
    answers: Reference | None = None


class Excuse(IntEnum):
    """What else ended an engine, so that no cache is to blame."""

    NONE = 0
    # Its pod was deleted. LeaderWorkerSet also does that to the peers of a pod that has failed.
    DELETED = 1
    # An OOM kill, an eviction or a preemption.
    FORCED = 2


class Unproven(_Report, frozen=True):
    """The engine did not come up, or warmstart had no part in that."""

    # The mark that it leaves, if it had a restored cache.
    mark: Mark | None = field(default=None, name="failure")
    # The exception's class and frames, and the name of a diagnosis if one matched.
    error: Text = field(default="", name="trace")
    excuse: Excuse = Excuse.NONE

    def message(self) -> str:
        return f"{super().message()} {advice_for(self.error)}".rstrip()


class Failed(Unproven, frozen=True, tag="failed"):
    """It crashed, hung or answered wrongly."""

    outcome = Outcome.FAILED


class Skipped(Unproven, frozen=True, tag="skipped"):
    """It was stopped, or warmstart left it alone."""

    outcome = Outcome.SKIPPED


Report = Hit | Partial | Trial | Unused | Miss | Failed | Skipped


def mark_of(report: Report) -> Mark | None:
    return report.mark if isinstance(report, Unproven) else None


class Receipt(Struct, frozen=True):
    """The registry's reply to a report, with the message for the user."""

    message: str
    differences: list[Difference] = []
    # Whether the engine must be ended: it answers badly, and a peer in another pod has a restored cache.
    end_engine: bool = False
    # The start's key. A cold start has another than its grant's if it has loaded more code since.
    key: OptionalKey = ""
    # The namespace whose cache it got, if that is not its own.
    source: str = ""


class StartSummary(Struct, frozen=True):
    """One start, as a key's history, the pod's annotation and event, `explain` and `run --report` give it."""

    outcome: Outcome
    reason: Reason
    message: str
    at: float = 0.0
    pod: str = ""
    key: str = ""
    start: str = ""
    # The generation that it was granted, if any.
    generation: str = ""
    differences: list[Difference] = []
    # Its own, and those of the cold start that published that generation.
    timings: Timings | None = None
    cold: Timings | None = None
    # Where it failed: the exception's class and frames.
    trace: str = ""
    # Whether warmstart worded all of it. Otherwise it may quote an error or a setting, and `gc` erases that.
    worded: bool = False
    # The namespace whose cache it got if that is not its own, and the key whose kernels it borrowed.
    source: str = ""
    lender: str = ""

    @classmethod
    def of(cls, report: Report, receipt: Receipt, pod: str, at: float) -> "StartSummary":
        return cls(
            outcome=report.outcome,
            reason=report.reason,
            message=receipt.message,
            at=round(at, 3),
            pod=pod,
            key=receipt.key or report.key,
            start=report.start,
            generation=report.generation or "",
            differences=receipt.differences,
            timings=report.timings if report.timings.phases() else None,
            cold=report.cold,
            trace=report.error if isinstance(report, Unproven) else "",
            worded=True,
            source=receipt.source,
            lender=report.lender,
        )
