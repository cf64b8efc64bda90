"""All that the agent must remember, on disk, so that it can be killed at any step."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from warmstart.model.keys import Factors
from warmstart.model.messages import Grant, PublisherInfo, PublishReport, Report, Suspect
from warmstart_agent.hook_messages import Verdict

log = logging.getLogger("warmstart")


class Plan(Struct, frozen=True):
    """What was decided for a start."""

    start: str
    factors: Factors
    grant: Grant
    single_rank: bool = False
    gpus: int = 0
    launched_at: float = 0.0
    # The failure that this start is the cold retry of.
    suspect: Suspect | None = None
    staged: bool = False
    restore_seconds: float = 0.0
    restored_bytes: int = 0
    damaged: str | None = None
    ranks_agree: bool = False
    release: str = ""
    missing: list[str] = []


class PublishTask(Struct):
    """A proven start's cache, which is to be published, and again whenever it has grown."""

    plan: Plan
    build: PublisherInfo
    # The id of the next upload. It stays the same across attempts, which so keep their lease.
    generation: str
    proven_at: float
    # The generation that the files descend from.
    parent: str | None
    due_at: float
    # Whether the parent is without torch.compile's cache, whose files are then no news.
    reduced: bool = False
    # Whether graphs were compiled that the parent lacks. They need not bring a new kernel.
    has_new_graphs: bool = False
    attempts: int = 0
    last_result: str = ""


class QueuedReport(Struct, frozen=True):
    """A message that waits for the registry."""

    report: Report | None = None
    published: PublishReport | None = None


class AgentState(Struct):
    """What the agent knows of the latest start, and the work that is left from it."""

    plan: Plan | None = None
    verdict: Verdict | None = None
    # Starts stay cold from a failure until one works.
    cold: bool = False
    suspect: Suspect | None = None
    avoid: list[str] = []
    publish_task: PublishTask | None = None
    outbox: list[QueuedReport] = []

    @property
    def concluded(self) -> bool:
        return self.verdict is not None


class Journal:
    """Keeps the agent's state in a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        try:
            self.state = msgspec.json.decode(path.read_bytes(), type=AgentState)
        except FileNotFoundError:
            self.state = AgentState()
        except ValueError:
            self.state = AgentState(cold=True)

    @contextmanager
    def editing(self) -> Iterator[AgentState]:
        with self._lock:
            yield self.state
            try:
                temporary = self._path.with_suffix(".tmp")
                temporary.write_bytes(msgspec.json.encode(self.state))
                temporary.replace(self._path)
            except OSError as error:
                log.warning("the journal is kept in memory only: %s", error)
