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
from warmstart.model.client import RegistryClient
from warmstart.model.messages import Stage
from warmstart.model.reports import Report, Served, mark_of
from warmstart.reasons import Reason
from warmstart_agent.check import marks, oom_kills, post_start_watch, proofs, start_outcome
from warmstart_agent.check.activity import ActivityReporter
from warmstart_agent.check.hangs import HangClock
from warmstart_agent.check.start_outcome import StartContext
from warmstart_agent.overlap.launches import Launches
from warmstart_agent.pod import hook_messages
from warmstart_agent.pod.hook_messages import InvalidMessageError, Observed
from warmstart_agent.pod.journal import Journal
from warmstart_agent.pod.state import AgentState, Phase, Plan, QueuedReport, StartState
from warmstart_agent.pod.workspace import Workspace
from warmstart_agent.publish import file_selection, outbox, schedule
from warmstart_agent.publish.outbox import Listener, Outbox
from warmstart_agent.restore.build_cache import BuildCache
from warmstart_agent.restore.planning import Planner
from warmstart_agent.restore.staging import Stager
from warmstart_hook import layout, messages
from warmstart_hook.cache import families
from warmstart_hook.messages import Inspect, Inspection

log = logging.getLogger("warmstart")

# A failure this soon after an OOM kill is put down to that.
_OUT_OF_MEMORY_SECONDS = 30.0
_SECOND_ENGINES_REPORTED = 64
_INSPECTION_SECONDS = 15.0
_KEYS_KEPT = 64
# Each has a whole cache on the disk.
_UNPUBLISHED_KEPT = 3


class Agent:
    """Gets each start its cache, judges the start, and queues the report. Its owner calls `step` in a loop."""

    def __init__(
        self,
        workspace: Workspace,
        registry: RegistryClient,
        role: str,
        listener: Listener,
        journal: Journal | None = None,
    ) -> None:
        """An owner that runs the engine's command gives the `journal`, and calls `command_ended`."""
        self._workspace = workspace
        self._is_supervised = journal is not None
        self._journal = journal or Journal(workspace.private / "journal.json")
        self._stager = Stager(workspace, registry)
        self._planner = Planner(workspace, registry, self._stager, self._journal, role)
        self._launches = Launches(workspace, registry, self._stager, self._journal)
        self._builds = BuildCache(workspace, registry)
        self._outbox = Outbox(workspace, registry, self._journal, self._builds, listener)
        self._activity = ActivityReporter(registry)
        self._hang_clock: HangClock | None = None
        self._exit_code: int | None = None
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
    def is_worth_a_retry(self) -> bool:
        """Whether the latest start failed with what the next will not get: a cache, a plan or the wide probe."""
        start = self._journal.state.start
        return (start is not None and start.is_worth_a_retry) or self._launches.has_failed_with_plan

    def step(self) -> None:
        """Does what is due. It never raises."""
        try:
            self._advance()
        except Exception as error:
            if repr(error) != self._last_problem:
                self._last_problem = repr(error)
                log.exception("the agent had an unexpected error, and keeps running")

    def expect_stop(self) -> None:
        """Notes that someone is stopping the engine, so that an end from now on counts as interrupted."""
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
        self._launches.close()
        self._outbox.close(seconds)

    def _advance(self) -> None:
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
            if start.phase is Phase.WATCHED:
                self._watch(start, superseded=superseded)
            start = self._journal.state.start or start
            if start.phase is Phase.JUDGED:
                self._await_exit(start.plan)
        if current != self.start_id and re.fullmatch(r"[0-9a-f]{16}", current):
            self._begin(current)
        self._report_second_engines()
        is_running = self._exit_code is None if self._is_supervised else self._workspace.shared.is_held(layout.USERS)
        self._launches.step(may_end=self._stopping or self._exit_code == 0, has_ended=not is_running)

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
        if plan.overlap and not (plan.overlap["was_early"] or plan.overlap["doubt"]):
            plan = replace(
                plan, overlap={**plan.overlap, "doubt": self._launches.why_in_series(plan.overlap["launch"])}
            )
        start = StartState(plan, oom_kills=oom_kills.count())
        has_files = before is not None and not workspace.start_folder(before.plan.start).has(layout.RELEASED)

        def with_start(state: AgentState) -> AgentState:
            unpublished = [state.start] if state.start and state.start.publish_task and has_files else []
            return replace(
                marks.advanced(state, plan, Stage.RESTORED),
                start=start,
                unpublished=[*state.unpublished, *unpublished][-_UNPUBLISHED_KEPT:],
                starts=state.starts + 1,
                keys=[*state.keys, plan.configuration][-_KEYS_KEPT:],
            )

        self._journal.update(with_start)  # Before the hook is told, so that no cache is restored without its mark.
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
            return
        self._activity.note(plan.start, seen)
        mark, stage = self._journal.state.marks.get(plan.configuration), marks.stage_of(seen)
        if plan.staged and mark and mark.stage < stage:
            self._journal.update(lambda state: marks.advanced(state, plan, stage))
        if (phase := Phase.PROBING if seen.all_warm else Phase.WARMING_UP) is not start.phase:
            self._enter(plan, phase)

    def _judge(self, start: StartState, seen: Observed, context: StartContext) -> None:
        plan, workspace = start.plan, self._workspace
        context = replace(context, inspection=self._inspect(plan, seen))
        compiled, has_rebuilt_all = self._compiled(plan, seen)
        report = start_outcome.judge(plan, seen, replace(context, has_rebuilt_all=has_rebuilt_all), compiled)
        announced = [name.removeprefix(layout.REACHED) for name in workspace.shared.names(layout.REACHED)]
        report = replace(report, reached=proofs.reached(plan, seen, announced))
        task = schedule.first_task(plan, report, seen, context)
        if task is None or task.due_at > context.now:
            workspace.release(plan.start)
        judged = replace(
            start,
            phase=Phase.WATCHED if post_start_watch.is_needed(plan, report, seen) else Phase.JUDGED,
            verdict=start_outcome.verdict_of(report, seen),
            publish_task=task,
            proof=report.proof if isinstance(report, Served) else "",
            is_worth_a_retry=bool(mark_of(report)) or report.reason is Reason.PROBE_FAILURE,
        )
        self._record(lambda _: judged, report)
        self._send_to_hook(judged)
        workspace.clear(layout.STAGED)

    def _inspect(self, plan: Plan, seen: Observed) -> Inspection | None:
        """Asks a server with no entry for all of its key, since it may have loaded more code for the probe."""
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
        if post_start_watch.is_over(start, seen, context):
            report = post_start_watch.follow_up(start, seen, context)
            has_failed = report is not None and mark_of(report) is not None
            if has_failed:
                self._workspace.release(start.plan.start)
            self._record(
                lambda now: replace(now, phase=Phase.JUDGED, publish_task=None if has_failed else now.publish_task),
                report,
            )

    def _record(self, update: Callable[[StartState], StartState], report: Report | None) -> None:
        """Saves the start's new state, its mark and its report in one change, so that a kill loses all or none.

        `update` gets the start as it is then, since a publish may have ended meanwhile.
        """

        def change(state: AgentState) -> AgentState:
            assert state.start
            start = update(state.start)
            state = marks.settled(replace(state, start=start), start.plan, report, time.time())
            if start.phase is Phase.WATCHED:
                state = marks.advanced(state, start.plan, Stage.ANSWERED)
            if report and report.reason is Reason.PROBE_FAILURE:
                state = replace(state, failed_probe=start.plan.configuration)
            return outbox.with_report(state, report) if report else state

        self._journal.update(change)
        self._outbox.wake()
        if report and (latest := self._journal.state.start) and latest.plan.overlap:
            self._launches.reported(latest.plan.overlap["launch"], report)
        if report and mark_of(report):  # The cold retry must use nothing from the store.
            for name in families.EARLY:
                self._workspace.clear(name)
            shutil.rmtree(layout.FROM_BUILD, ignore_errors=True, dir_fd=self._workspace.shared.fd)

    def _await_exit(self, plan: Plan) -> None:
        """Begins the next start's download once the engine has exited, since the kubelet will restart it."""
        if not self._workspace.start_folder(plan.start).is_held(layout.ALIVE):
            self._enter(plan, Phase.ENDED)
            if not (self._stopping or self._is_supervised or plan.configuration in self._journal.state.marks):
                self._stager.prefetch()

    def _report_second_engines(self) -> None:
        names = self._workspace.shared.names(layout.SECOND_ENGINE)[:_SECOND_ENGINES_REPORTED]
        if new := sorted(set(names) - set(self._journal.state.second_engines)):
            self._journal.update(lambda state: replace(state, second_engines=names))
            for name in new:
                self.post(self._planner.report_of_second_engine(name))

    def _compiled(self, plan: Plan, seen: Observed) -> tuple[list[str], bool]:
        """Returns phrases for what was compiled into a restored cache, and whether that rebuilt all its kernels."""
        offer, limits, workspace = plan.grant.offer, plan.grant.limits, self._workspace
        if not (offer and seen.all_warm and seen.restored):
            return [], False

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
            restored = workspace.inventory.kernels(offer.generation)
        except (OSError, WarmstartError) as error:
            log.warning("could not list the cache: %s", error)
            return ["an unknown number of kernels, as the agent's log shows"], False
        # An engine with no probe goes straight to work after its warm-up. What it compiles then does not count.
        files = [found for found in files if seen.probe or found.mtime_ns / 1e9 <= seen.warm_at]
        kernels = sum(found.path.endswith(families.KERNEL_SUFFIXES) for found in files)
        return file_selection.describe(files), 0 < restored <= kernels
