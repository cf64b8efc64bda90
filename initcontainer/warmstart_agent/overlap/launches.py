"""Gives each launch of a server the plan in the cache that its command used last, and says how the launch went."""

import logging
import re
import time
from concurrent.futures import Future
from contextlib import suppress

from msgspec.structs import replace

from warmstart.errors import WarmstartError
from warmstart.model.client import RegistryClient
from warmstart.model.keys import Factors
from warmstart.model.messages import LaunchRequest, LaunchResult
from warmstart.model.reports import Failed, Report, Served, mark_of
from warmstart.rules import launches
from warmstart_agent.background import in_background
from warmstart_agent.pod import hook_messages
from warmstart_agent.pod.journal import Journal
from warmstart_agent.pod.state import AgentState
from warmstart_agent.pod.workspace import Workspace
from warmstart_agent.restore.staging import Stager
from warmstart_hook import layout
from warmstart_hook.shared_dir import SharedDir

log = logging.getLogger("warmstart")
_WITHHELD = "a recent start failed with its plan"
_LAST_RESULT_SECONDS = 2.0


class Launch:
    """One launch of a server."""

    def __init__(self, name: str, command: str) -> None:
        self.name = name
        self.command = command
        self.has_plan = False
        self.why_none = "the plan of its last cold start had not arrived"
        # Whether it has served or failed, and which.
        self.is_judged = False
        self.has_failed = False


class Launches:
    """Follows the pod's latest launch. Nothing here is needed for a start to work, so an error only costs time."""

    def __init__(self, workspace: Workspace, registry: RegistryClient, stager: Stager, journal: Journal) -> None:
        self._journal = journal
        self._workspace = workspace
        self._registry = registry
        self._stager = stager
        self._latest: Launch | None = None
        self._sent: Future[None] | None = None

    @property
    def has_failed_with_plan(self) -> bool:
        return self._latest is not None and self._latest.has_failed and self._latest.has_plan

    def step(self, *, may_end: bool, has_ended: bool) -> None:
        """`may_end` if the engine is being stopped or has succeeded, and `has_ended` if it is known to be over."""
        shared, latest = self._workspace.shared, self._latest
        found = re.fullmatch(rb"([0-9a-f]{16}) ([0-9a-f]{64})", hook_messages.content(shared, layout.LAUNCH))
        is_new = found is not None and (latest is None or found[1].decode() != latest.name)
        if latest and not (latest.is_judged or may_end) and (is_new or has_ended):
            self._judge(latest, {})  # It has ended, perhaps before any worker asked for a cache.
        if found and is_new:
            self._latest = launch = Launch(found[1].decode(), found[2].decode())
            state = self._journal.state
            in_background(lambda: self._give_plan(launch, latest, state))

    def why_in_series(self, name: str) -> str:
        """Why that launch got no plan, or an empty string."""
        latest = self._latest
        return latest.why_none if latest and latest.name == name and not latest.has_plan else ""

    def reported(self, name: str, report: Report) -> None:
        if (latest := self._latest) and latest.name == name:
            if isinstance(report, Failed) or mark_of(report):
                self._judge(latest, {})
            elif isinstance(report, Served) and not report.follow_up:
                self._judge(latest, report.factors)
            latest.is_judged = True

    def close(self) -> None:
        if self._sent:
            with suppress(TimeoutError, WarmstartError):
                self._sent.result(_LAST_RESULT_SECONDS)

    def _judge(self, launch: Launch, factors: Factors) -> None:
        """`factors` are those with which it has served, or none if it has failed."""
        launch.is_judged, launch.has_failed = True, not factors
        result = LaunchResult(launch.command, launch.has_plan, factors)
        if launch.has_failed and launch.has_plan:
            withheld = {launch.command: time.time() + launches.WITHHELD_SECONDS[0]}
            self._journal.update(lambda state: replace(state, withheld=withheld))
        if factors or launch.has_plan:
            self._sent = in_background(lambda: self._registry.launched(result))

    def _give_plan(self, launch: Launch, last: Launch | None, state: AgentState) -> None:
        try:
            plan = b""
            if state.marks or (last and last.has_failed):
                launch.why_none = "the start before it failed"
            elif state.withheld.get(launch.command, 0.0) > time.time():
                launch.why_none = _WITHHELD
            else:
                reply = self._registry.launch(LaunchRequest(launch.command))
                offers = [offer for offer in reply.offers if offer.validated or not state.starts]
                plan = self._stager.peek(offers, reply.limits, f"{layout.PLAN_FOLDER}/{layout.PLAN_FILE}")
                why = "its cache has no plan" if offers else "no start of this command is known to have served"
                launch.why_none = _WITHHELD if reply.is_withheld else why
            launch.has_plan = bool(plan)
            folder = SharedDir(launch.name, self._workspace.shared.folder(layout.DIGESTS))
            folder.write(layout.GIVEN_PLAN, plan or b"{}")
        except (WarmstartError, OSError, MemoryError) as error:
            log.debug("the engine's processes start in series, since no plan could be fetched: %s", error)
