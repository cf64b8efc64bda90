"""Takes each start of the engine through its phases."""

import logging
import re
import time

from msgspec.structs import replace

from warmstart.archive.scanning import ScannedFile
from warmstart.errors import WarmstartError
from warmstart.model.messages import PublishReport, RegistryClient, Report
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules import workload_history
from warmstart_agent import hook_messages, oom_kills, outbox
from warmstart_agent.hook_messages import Observed
from warmstart_agent.journal import Journal
from warmstart_agent.judging import proofs, start_outcome
from warmstart_agent.judging.start_outcome import StartContext
from warmstart_agent.outbox import Listener, Outbox
from warmstart_agent.planning import Planner
from warmstart_agent.publish import file_selection, schedule
from warmstart_agent.staging import Stager
from warmstart_agent.state import AgentState, Phase, Plan, QueuedReport, StartState
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout, messages
from warmstart_hook.cache import families
from warmstart_hook.messages import Verdict

log = logging.getLogger("warmstart")

# A failure this soon after an OOM kill is put down to that.
_OUT_OF_MEMORY_SECONDS = 30.0
_GENERATIONS_AVOIDED = 32


class Agent:
    """Gets each start its cache, judges the start, and queues the report. Its owner calls `step` in a loop."""

    def __init__(self, workspace: Workspace, registry: RegistryClient, role: str, listener: Listener) -> None:
        self._workspace = workspace
        self._journal = Journal(workspace.private / "journal.json")
        self._stager = Stager(workspace, registry)
        self._planner = Planner(workspace, registry, self._stager, role)
        self._outbox = Outbox(workspace, registry, self._journal, listener)
        self._stopping = False
        self._last_problem = ""
        self._outbox.start()
        if self.phase is Phase.IDLE:
            self._stager.prefetch()

    @property
    def phase(self) -> Phase:
        start = self._journal.state.start
        return start.phase if start else Phase.IDLE

    @property
    def start_id(self) -> str | None:
        """The start that `phase` is about."""
        start = self._journal.state.start
        return start.plan.start if start else None

    @property
    def next_start_cold(self) -> bool:
        """Whether a start has failed with a cache, and none has worked since."""
        return self._journal.state.next_start_cold

    def step(self) -> None:
        """Does what is due. It never raises: a sidecar that exits makes its pod not Ready."""
        try:
            self._advance()
        except Exception as error:
            if repr(error) != self._last_problem:
                self._last_problem = repr(error)
                log.exception("the agent had an unexpected error, and keeps running")

    def expect_stop(self) -> None:
        """Someone is stopping the engine, so a start that ends now is interrupted and has not failed."""
        self._stopping = True

    def post(self, report: Report) -> None:
        """Reports a launch in which no worker asked for a cache."""
        self._outbox.post(QueuedReport(report=report))

    def close(self, seconds: float) -> None:
        """Spends at most that long on the last reports and the last upload."""
        self.step()
        self._stager.discard()
        self._outbox.close(seconds)

    def _advance(self) -> None:
        current = hook_messages.content(self._workspace.shared, layout.CURRENT).decode(errors="replace")
        if start := self._journal.state.start:
            if current == start.plan.start:
                self._send_to_hook(start)
            if start.phase.awaits_verdict:
                self._watch(start, superseded=current != start.plan.start)
            elif start.phase is Phase.JUDGED:
                self._await_exit(start.plan)
        if current != self.start_id and re.fullmatch(r"[0-9a-f]{16}", current):
            self._begin(current)

    def _enter(self, plan: Plan, phase: Phase) -> None:
        self._journal.update_start(plan.start, lambda start: replace(start, phase=phase))

    def _send_to_hook(self, start: StartState) -> None:
        """Sends any decision or verdict that the hook lacks. The journal has them first, so this survives a restart."""
        folder = self._workspace.start_folder(start.plan.start)
        if not messages.DECISION.is_in(folder):
            messages.DECISION.send(folder, start_outcome.decision_of(start.plan))
        if start.verdict and not messages.VERDICT.is_in(folder):
            messages.VERDICT.send(folder, start.verdict)

    def _begin(self, start_id: str) -> None:
        plan = self._planner.plan(start_id, self._journal.state)
        start = StartState(plan, oom_kills=oom_kills.count())
        self._journal.update(lambda state: replace(state, start=start))
        self._send_to_hook(start)
        self._stager.discard()
        self._workspace.inventory.keep_only(plan.grant.offer.generation if plan.grant.offer else None)
        self._workspace.clear(layout.STARTS, keep=start_id)
        self._workspace.wake()

    def _watch(self, start: StartState, *, superseded: bool) -> None:
        plan, now = start.plan, time.time()
        seen = hook_messages.observe(self._workspace.start_folder(plan.start))
        if superseded:
            seen = replace(seen, alive=False)
        if (kills := oom_kills.count()) != start.oom_kills:
            self._journal.update_start(plan.start, lambda start: replace(start, oom_kills=kills, oom_kill_at=now))
        context = StartContext(
            now,
            has_server=self._workspace.server_launches() > 0,
            stopping=self._stopping,
            out_of_memory=kills != start.oom_kills or now - start.oom_kill_at < _OUT_OF_MEMORY_SECONDS,
        )
        if start_outcome.is_over(plan, seen, context):
            self._judge(plan, seen, context)
        elif (phase := Phase.PROBING if seen.all_warm else Phase.WARMING_UP) is not start.phase:
            self._enter(plan, phase)

    def _judge(self, plan: Plan, seen: Observed, context: StartContext) -> None:
        report = start_outcome.judge(plan, seen, context, self._compiled(plan, seen))
        announced = [name.removeprefix(layout.REACHED) for name in self._workspace.shared.names(layout.REACHED)]
        report = replace(report, reached=proofs.reached(plan, seen, announced))
        publisher = start_outcome.publisher_info(report, seen, plan.grant.offer if seen.restored else None)
        judged = StartState(
            plan,
            Phase.FAILED_WARM if workload_history.suspect_of(report) else Phase.JUDGED,
            # An engine that crashed is ending by itself, and is left to print its traceback.
            verdict=Verdict(end_engine=report.reason in (Reason.WRONG_ANSWER, Reason.WARM_HANG), why=report.message()),
            publish_task=schedule.first_task(plan, report, seen, publisher, context.now),
        )
        self._journal.update(lambda state: _after_verdict(state, judged, report))
        self._outbox.wake()
        if judged.phase is Phase.FAILED_WARM:  # The cold retry must use nothing from the store.
            for name in families.EARLY:
                self._workspace.clear(name)
        self._send_to_hook(judged)
        self._workspace.clear(layout.STAGED)

    def _await_exit(self, plan: Plan) -> None:
        """The kubelet will restart a container that exits, so the download for that start can begin."""
        if not self._workspace.start_folder(plan.start).is_held(layout.ALIVE):
            self._enter(plan, Phase.ENDED)
            if not self._stopping and not self.next_start_cold:
                self._stager.prefetch()

    def _compiled(self, plan: Plan, seen: Observed) -> list[str]:
        """What the engine has compiled into a restored cache, as phrases for the user."""
        offer, limits, workspace = plan.grant.offer, plan.grant.limits, self._workspace
        if not (offer and seen.all_warm and seen.restored):
            return []

        def look() -> list[ScannedFile]:
            files = file_selection.shareable(
                workspace, limits, single_rank=plan.engine["single_rank"], ranks_agree=plan.engine["ranks_agree"]
            )
            compiled = workspace.inventory.compiled_since(offer.generation, files)
            return compiled + file_selection.unshared_kernels(workspace, limits)

        try:
            files = file_selection.with_access(workspace.start_folder(plan.start), look)
        except (OSError, WarmstartError) as error:
            return [f"an unknown number of kernels ({error})"]
        # An engine with no probe goes straight to work after its warm-up. What it compiles then does not count.
        return file_selection.describe([found for found in files if seen.probe or found.mtime_ns / 1e9 <= seen.warm_at])


def _after_verdict(state: AgentState, judged: StartState, report: Report) -> AgentState:
    """One change, so that an agent that is killed has either both the verdict and the report, or neither."""
    state = outbox.with_queued(replace(state, start=judged), QueuedReport(report=report))
    if report.outcome is Outcome.MISS and not report.proven and report.key:
        unproven = PublishReport(report.start, report.key, Publication.UNPROVEN, report.detail)
        state = outbox.with_queued(state, QueuedReport(published=unproven))
    if report.outcome is Outcome.SKIPPED:
        return state
    suspect = workload_history.suspect_of(report)
    return replace(
        state,
        next_start_cold=report.outcome is Outcome.FAILED and (state.next_start_cold or judged.plan.staged),
        suspect=suspect,
        avoid=[*state.avoid, suspect.generation][-_GENERATIONS_AVOIDED:] if suspect else state.avoid,
    )
