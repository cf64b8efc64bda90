"""Takes each start of the engine through its phases."""

import logging
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from warmstart.archive.scanning import ScannedFile
from warmstart.errors import WarmstartError
from warmstart.model.messages import RegistryClient, Report
from warmstart.reasons import Outcome, Reason
from warmstart.rules import blame
from warmstart_agent import cache_use, hook_messages, memory, oom_kills
from warmstart_agent.build_cache import BuildCache
from warmstart_agent.hangs import HangClock
from warmstart_agent.hook_messages import InvalidMessageError, Observed
from warmstart_agent.journal import Journal
from warmstart_agent.judging import aftermath, proofs, start_outcome
from warmstart_agent.judging.start_outcome import StartContext
from warmstart_agent.outbox import Listener, Outbox
from warmstart_agent.planning import Planner
from warmstart_agent.publish import file_selection, schedule
from warmstart_agent.staging import Stager
from warmstart_agent.state import AgentState, Phase, Plan, QueuedReport, StartState
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout, messages
from warmstart_hook.cache import families
from warmstart_hook.messages import Inspect, Inspection

log = logging.getLogger("warmstart")

# A failure this soon after an OOM kill is put down to that.
_OUT_OF_MEMORY_SECONDS = 30.0
_SECOND_ENGINES_REPORTED = 64
_INSPECTION_SECONDS = 15.0


class Agent:
    """Gets each start its cache, judges the start, and queues the report. Its owner calls `step` in a loop."""

    def __init__(
        self,
        workspace: Workspace,
        registry: RegistryClient,
        role: str,
        listener: Listener,
        *,
        is_supervised: bool = False,
    ) -> None:
        """`is_supervised` says that the owner runs the engine's command, and so will call `command_ended`."""
        self._workspace = workspace
        self._journal = Journal(workspace.private / "journal.json")
        self._stager = Stager(workspace, registry)
        self._planner = Planner(workspace, registry, self._stager, self._journal, role)
        self._builds = BuildCache(workspace, registry)
        self._outbox = Outbox(workspace, registry, self._journal, self._builds, listener)
        self._hang_clock: HangClock | None = None
        self._is_supervised = is_supervised
        self._exit_code: int | None = None
        self._stopping = False
        self._last_problem = ""
        self._worth_a_retry = ""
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
    def has_failed_warm(self) -> bool:
        """Whether the latest start failed with what the next will not get: a cache, or the wide probe."""
        return self.phase is Phase.FAILED_WARM or self.start_id == self._worth_a_retry

    @property
    def has_served(self) -> bool:
        """Whether the latest start was not the only one, or has become ready though it was judged to have failed."""
        state = self._journal.state
        if state.starts > 1 or state.second_engines:
            return True
        seen = hook_messages.observe(self._workspace.start_folder(state.start.plan.start)) if state.start else None
        verdict = state.start and state.start.verdict
        return bool(
            seen
            and seen.all_warm
            and seen.probe
            and seen.probe["result"] in ("answered", "unsupported")
            and verdict
            and not verdict["end_engine"]
        )

    def step(self) -> None:
        """Does what is due. It never raises."""
        try:
            self._advance()
        except Exception as error:
            if repr(error) != self._last_problem:
                self._last_problem = repr(error)
                log.exception("the agent had an unexpected error, and keeps running")

    def expect_stop(self) -> None:
        """Someone is stopping the engine, so a start that ends now is interrupted and has not failed."""
        self._stopping = True

    def command_ended(self, code: int | None) -> None:
        """Tells the exit code, as a shell would give it, or None as the command is run again."""
        self._exit_code = code

    def post(self, report: Report) -> None:
        """Reports a launch in which no worker asked for a cache."""
        self._outbox.post(QueuedReport(report=report))

    def close(self, seconds: float) -> None:
        """Spends at most that long on the last reports and the last upload."""
        self.step()
        self._stager.discard()
        self._outbox.close(seconds)

    def _advance(self) -> None:
        if not self._journal.state.next_start_cold:
            self._builds.fetch_once_known()
        current = hook_messages.content(self._workspace.shared, layout.CURRENT).decode(errors="replace")
        if start := self._journal.state.start:
            if current == start.plan.start:
                self._send_to_hook(start)
            superseded = current != start.plan.start
            if start.plan.staged and not superseded:
                self._time_hangs(start.plan)
            if start.phase.awaits_verdict:
                self._await_verdict(start, superseded=superseded)
            # It may have been judged just now, and be superseded before the next step.
            start = self._journal.state.start or start
            if start.is_watched:
                self._watch(start, superseded=superseded)
            start = self._journal.state.start or start
            if start.phase is Phase.JUDGED and not start.is_watched:
                self._await_exit(start.plan)
        if current != self.start_id and re.fullmatch(r"[0-9a-f]{16}", current):
            self._begin(current)
        self._report_second_engines()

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
        workspace, before = self._workspace, self._journal.state.start
        plan = self._planner.plan(start_id, is_supervised=self._is_supervised)
        start = StartState(plan, oom_kills=oom_kills.count())
        has_files = before is not None and not workspace.start_folder(before.plan.start).has(layout.RELEASED)
        self._journal.update(lambda state: memory.with_start(state, start, has_files))
        self._hang_clock = None
        self._send_to_hook(start)
        self._stager.discard()
        starts = self._journal.state.all_starts()
        tasks = [each.publish_task for each in starts if each.publish_task]
        generations = [name for task in tasks for name in (task.parent, task.generation)]
        generations += [each.plan.source.generation for each in starts if each.plan.source]
        workspace.inventory.keep_only(generations)
        workspace.clear(layout.STARTS, keep=[each.plan.start for each in starts])
        workspace.wake()

    def _time_hangs(self, plan: Plan) -> None:
        if self._hang_clock is None:
            self._hang_clock = HangClock(self._workspace.start_folder(plan.start), start_outcome.hang_limit(plan))
        self._hang_clock.step(self._workspace.tree_of(plan.start))

    def _look(self, start: StartState, *, superseded: bool) -> tuple[Observed, StartContext]:
        plan, now = start.plan, time.time()
        seen = hook_messages.observe(self._workspace.start_folder(plan.start))
        if (kills := oom_kills.count()) != start.oom_kills:
            self._journal.update_start(plan.start, lambda start: replace(start, oom_kills=kills, oom_kill_at=now))
        context = StartContext(
            now,
            has_server=plan.will_answer,
            stopping=self._stopping,
            out_of_memory=kills != start.oom_kills or now - start.oom_kill_at < _OUT_OF_MEMORY_SECONDS,
            is_supervised=self._is_supervised,
            # A command that goes on to another engine has got past this one.
            exit_code=0 if superseded and self._is_supervised else self._exit_code,
        )
        return replace(seen, alive=False) if superseded else seen, context

    def _await_verdict(self, start: StartState, *, superseded: bool) -> None:
        plan = start.plan
        seen, context = self._look(start, superseded=superseded)
        if seen.probe:
            self._workspace.start_folder(plan.start).write(layout.JUDGING, b"")
        if start_outcome.is_over(plan, seen, context):
            self._judge(start, seen, context)
        elif (phase := Phase.PROBING if seen.all_warm else Phase.WARMING_UP) is not start.phase:
            self._enter(plan, phase)

    def _judge(self, start: StartState, seen: Observed, context: StartContext) -> None:
        plan, workspace = start.plan, self._workspace
        if seen.restored and not (seen.loading or seen.warming):
            context = replace(context, cache_was_read=cache_use.was_read(workspace.tree_of(plan.start)))
        context = replace(context, inspection=self._inspect(plan, seen))
        report = start_outcome.judge(plan, seen, context, self._compiled(plan, seen))
        announced = [name.removeprefix(layout.REACHED) for name in workspace.shared.names(layout.REACHED)]
        report = replace(report, reached=proofs.reached(plan, seen, announced))
        task = schedule.first_task(plan, report, seen, context)
        if task is None or task.due_at > context.now:
            workspace.release(plan.start)
        elif start_outcome.deferred_suspect(plan):  # The cache under suspicion has to go first.
            task = replace(task, due_at=memory.HELD)
        judged = replace(
            start,
            phase=Phase.FAILED_WARM if blame.suspect_of(report) else Phase.JUDGED,
            verdict=start_outcome.verdict_of(report, seen),
            publish_task=task,
            has_worked=report.proven,
            is_watched=aftermath.is_watched(plan, report, seen),
        )
        has_own = seen.applied is not None and seen.applied["has_own_graphs"]
        if (has_own and report.outcome is Outcome.FAILED) or report.reason is Reason.PROBE_FAILURE:
            self._worth_a_retry = plan.start
        self._record(
            lambda _: judged, report, may_have_loaded=has_own or (plan.staged and context.cache_was_read is not False)
        )
        self._send_to_hook(judged)
        workspace.clear(layout.STAGED)

    def _inspect(self, plan: Plan, seen: Observed) -> Inspection | None:
        """A server may load more code for the probe. So one with no entry is asked again, for all of its key."""
        is_server = any(worker["server"] for worker in seen.joined) or plan.engine["probe"] is not None
        has_entry = plan.grant.offer is not None and seen.restored
        if is_server and seen.all_warm and seen.alive and not (has_entry or seen.raised):
            folder, request = self._workspace.start_folder(plan.start), Inspect(task="conclude", inputs=plan.inputs)
            with suppress(TimeoutError, InvalidMessageError):
                return hook_messages.inspect(folder, request, _INSPECTION_SECONDS) or seen.inspection
        return seen.inspection

    def _watch(self, start: StartState, *, superseded: bool) -> None:
        seen, context = self._look(start, superseded=superseded)
        if not seen.alive and not start.gone_at:
            start = replace(start, gone_at=context.now)
            self._journal.update_start(start.plan.start, lambda each: replace(each, gone_at=context.now))
        if seen.warm and not aftermath.is_over(start, seen, context):
            return
        report = aftermath.follow_up(start, seen, context) if seen.warm else None
        has_failed = report is not None and bool(report.failure or report.stop)
        if has_failed:
            self._workspace.release(start.plan.start)

        def watched(latest: StartState) -> StartState:
            task = None if has_failed else latest.publish_task
            if task and task.due_at == memory.HELD:
                task = replace(task, due_at=context.now)
            return replace(latest, is_watched=False, publish_task=task)

        self._record(watched, report)

    def _record(
        self, update: Callable[[StartState], StartState], report: Report | None, *, may_have_loaded: bool = False
    ) -> None:
        """One change, so that an agent that is killed has either both the verdict and the report, or neither.

        `update` gets the start as it is then, since a publish may have ended meanwhile.
        """

        def change(state: AgentState) -> AgentState:
            state = replace(state, start=state.start and update(state.start))
            return memory.with_report(state, report, time.time(), may_have_loaded=may_have_loaded) if report else state

        self._journal.update(change)
        self._outbox.wake()
        if self._journal.state.suspect:  # The cold retry must use nothing from the store.
            for name in families.EARLY:
                self._workspace.clear(name)
            shutil.rmtree(layout.FROM_BUILD, ignore_errors=True, dir_fd=self._workspace.shared.fd)

    def _await_exit(self, plan: Plan) -> None:
        """The kubelet will restart a container that exits, so the download for that start can begin."""
        if not self._workspace.start_folder(plan.start).is_held(layout.ALIVE):
            self._enter(plan, Phase.ENDED)
            if not (self._stopping or self._is_supervised or self._journal.state.next_start_cold):
                self._stager.prefetch()

    def _report_second_engines(self) -> None:
        names = self._workspace.shared.names(layout.SECOND_ENGINE)[:_SECOND_ENGINES_REPORTED]
        if new := sorted(set(names) - set(self._journal.state.second_engines)):
            self._journal.update(lambda state: replace(state, second_engines=names))
            for name in new:
                self.post(self._planner.report_of_second_engine(name))

    def _compiled(self, plan: Plan, seen: Observed) -> list[str]:
        """What the engine has compiled into a restored cache, as phrases for the user."""
        offer, limits, workspace = plan.grant.offer, plan.grant.limits, self._workspace
        if not (offer and seen.all_warm and seen.restored):
            return []

        def look() -> list[ScannedFile]:
            tree = workspace.tree_of(plan.start)
            files = file_selection.shareable(
                tree, limits, single_rank=plan.engine["single_rank"], ranks_agree=plan.engine["ranks_agree"]
            )
            compiled = workspace.inventory.compiled_since(offer.generation, files)
            compiled += file_selection.unshared_kernels(tree, limits)
            return compiled if tree == workspace.tree_of(plan.start) else look()  # The next engine may have moved it.

        try:
            files = file_selection.with_access(workspace.start_folder(plan.start), look)
        except (OSError, WarmstartError) as error:
            log.warning("could not list the cache: %s", error)
            return ["an unknown number of kernels, as the agent's log shows"]
        # An engine with no probe goes straight to work after its warm-up. What it compiles then does not count.
        return file_selection.describe([found for found in files if seen.probe or found.mtime_ns / 1e9 <= seen.warm_at])
