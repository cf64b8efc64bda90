"""Follows each start of the engine: decides it, then judges it."""

import logging
import re
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from warmstart.archive.scanning import ScannedFile
from warmstart.errors import DamageError, WarmstartError
from warmstart.model import keys
from warmstart.model.messages import AcquireRequest, Grant, PublishReport, RegistryClient, Report
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules import workload_history
from warmstart_agent import hook_messages
from warmstart_agent.background import in_background
from warmstart_agent.hook_messages import Observed, Verdict
from warmstart_agent.journal import AgentState, Journal, Plan, PublishTask, QueuedReport
from warmstart_agent.judging import start_outcome
from warmstart_agent.judging.start_outcome import StartContext
from warmstart_agent.publish import file_selection
from warmstart_agent.publish.outbox import Listener, Outbox
from warmstart_agent.staging import Stager
from warmstart_agent.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.engines.vllm import patch_points
from warmstart_hook.shared_dir import SharedDir, new_id

log = logging.getLogger("warmstart")

# The agent answers this long before the hook would give up, so that the miss has its true reason.
_MARGIN_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 600.0
_OUT_OF_MEMORY_SECONDS = 30.0
_GENERATIONS_AVOIDED = 32


class Agent:
    """Gets each start its cache, judges the start, and queues the report."""

    def __init__(self, workspace: Workspace, broker: RegistryClient, role: str, listener: Listener) -> None:
        self.stopping = False
        self._workspace = workspace
        self._broker = broker
        self._role = role
        self._journal = Journal(workspace.private / "journal.json")
        self._stager = Stager(workspace, broker)
        self._outbox = Outbox(workspace, broker, self._journal, listener)
        self._kills = (_out_of_memory_kills(), 0.0)
        self._awaiting_restart = False
        self._last_problem = ""
        self._outbox.start()
        if self.state.plan is None:
            self._stager.prefetch()

    @property
    def state(self) -> AgentState:
        return self._journal.state

    def step(self) -> None:
        """Does what is due. It never raises: a sidecar that exits makes its pod not Ready."""
        try:
            self._follow()
        except Exception as error:
            if repr(error) != self._last_problem:
                self._last_problem = repr(error)
                log.exception("the agent carries on after an error")

    def awaits_probe(self) -> bool:
        """Whether the engine is up, and its verdict only moments away."""
        plan = self.state.plan
        return (
            plan is not None and not self.state.concluded and hook_messages.observe(self._folder(plan.start)).all_warm
        )

    def post(self, report: Report) -> None:
        self._outbox.post(QueuedReport(report=report))

    def close(self, seconds: float) -> None:
        self.step()
        self._stager.discard()
        self._outbox.close(seconds)

    def _folder(self, start: str) -> SharedDir:
        return SharedDir(start, self._workspace.shared.folder(layout.STARTS))

    def _launches(self) -> int:
        return len(hook_messages.content(self._workspace.shared, layout.LAUNCHES))

    def _follow(self) -> None:
        current = hook_messages.content(self._workspace.shared, layout.CURRENT).decode(errors="replace")
        plan = self.state.plan
        if plan and current == plan.start:
            self._tell_engine(plan)
        if plan and not self.state.concluded:
            self._conclude(plan, superseded=current != plan.start)
        elif plan and self._awaiting_restart and not self._folder(plan.start).is_held(layout.ALIVE):
            self._awaiting_restart = False
            if not self.stopping:
                self._stager.prefetch()
        if re.fullmatch(r"[0-9a-f]{16}", current) and (plan is None or plan.start != current):
            self._decide(current)

    def _tell_engine(self, plan: Plan) -> None:
        """Sends any decision or verdict that the hook lacks. The journal has them first, so this survives a restart."""
        folder = self._folder(plan.start)
        for name, message in ((layout.DECISION, start_outcome.decision_of(plan)), (layout.VERDICT, self.state.verdict)):
            if message and not folder.has(name):
                folder.send(name, msgspec.to_builtins(message))

    def _decide(self, start: str) -> None:
        folder = self._folder(start)
        identity = hook_messages.identity_of(folder)
        factors = {**identity.factors, "role.name": self._role} if self._role and identity.factors else identity.factors
        grant = Grant(
            keys.key_of(factors) if factors else "", Reason(identity.skip or Reason.DEADLINE), identity.detail
        )
        plan = Plan(
            start, factors, grant, identity.single_rank, identity.gpus, identity.launched_at, self.state.suspect
        )
        plan = replace(plan, ranks_agree=identity.ranks_agree, release=identity.release, missing=identity.missing)
        if not identity.skip and not folder.has(layout.DECISION):
            plan = self._obtain(plan, min(identity.deadline, time.time() + _LONGEST_WAIT_SECONDS) - _MARGIN_SECONDS)
        with self._journal.editing() as state:
            state.plan, state.verdict, state.publish_task = plan, None, None
        self._kills = (_out_of_memory_kills(), 0.0)
        self._tell_engine(plan)
        self._stager.discard()
        self._workspace.inventory.keep_only(plan.grant.offer.generation if plan.grant.offer else None)
        self._workspace.clear(layout.STARTS, keep=start)
        self._workspace.wake()

    def _obtain(self, plan: Plan, deadline: float) -> Plan:
        """Asks for a grant and stages it. Whatever goes wrong becomes the reason for a cold start."""
        state, shared = self.state, self._workspace.shared
        restarted = state.plan is not None or self._launches() > 1
        ask = AcquireRequest(plan.start, plan.factors, restarted, state.cold, state.avoid)
        try:
            grant = in_background(lambda: self._broker.acquire(ask)).result(deadline - time.time())
            plan = replace(plan, grant=grant, suspect=plan.suspect or grant.suspect)
            if grant.offer is None:
                return plan
            staged = self._stager.take(grant.offer, grant.limits, deadline - time.time())
            self._workspace.clear(layout.STAGED)
            self._workspace.hand_over(staged.path, shared.folder(layout.STAGED), plan.start)
            return replace(plan, staged=True, restore_seconds=staged.seconds, restored_bytes=staged.stored_bytes)
        except TimeoutError:
            reason, detail = Reason.DEADLINE, "the download was not done" if plan.grant.offer else "no grant came"
        except WarmstartError as error:
            reason, detail = error.reason, str(error)
            plan = replace(plan, damaged=error.digest or None if isinstance(error, DamageError) else None)
        except OSError as error:
            reason, detail = Reason.LOCAL_DISK, str(error)
        except Exception as error:
            log.exception("a cache could not be obtained")
            reason, detail = Reason.AGENT_ERROR, type(error).__name__
        return replace(plan, grant=replace(plan.grant, reason=reason, detail=detail))

    def _conclude(self, plan: Plan, *, superseded: bool) -> None:
        folder, now = self._folder(plan.start), time.time()
        seen = hook_messages.observe(folder)
        if superseded:
            seen = replace(seen, alive=False)
        if (kills := _out_of_memory_kills()) != self._kills[0]:
            self._kills = (kills, now)
        context = StartContext(
            now,
            has_server=self._launches() > 0,
            stopping=self.stopping,
            out_of_memory=now - self._kills[1] < _OUT_OF_MEMORY_SECONDS,
        )
        if not start_outcome.is_over(plan, seen, context):
            return
        report = start_outcome.judge(plan, seen, context, self._compiled(plan, folder, seen))
        report = replace(report, reached=self._reached(seen))
        suspect = workload_history.suspect_of(report)
        with self._journal.editing() as state:
            # An engine that crashed is ending by itself, and is left to print its traceback.
            state.verdict = Verdict(report.reason in (Reason.WRONG_ANSWER, Reason.WARM_HANG), report.message())
            state.publish_task = _publish_task(plan, report, seen, now)
            if report.outcome is not Outcome.SKIPPED:
                state.cold = report.outcome is Outcome.FAILED and (state.cold or plan.staged)
                state.suspect = suspect
            if suspect:
                state.avoid = [*state.avoid, suspect.generation][-_GENERATIONS_AVOIDED:]
            self.post(report)
            if report.outcome is Outcome.MISS and not report.proven and report.key:
                why = PublishReport(plan.start, report.key, Publication.UNPROVEN, report.detail)
                self._outbox.post(QueuedReport(published=why))
        self._awaiting_restart = not self.state.cold
        if suspect:
            self._workspace.clear(layout.MODELINFOS)
        self._tell_engine(plan)
        self._workspace.clear(layout.STAGED)

    def _reached(self, seen: Observed) -> list[str]:
        announced = [name.removeprefix(layout.REACHED) for name in self._workspace.shared.names(layout.REACHED)]
        names = [name for name in announced if name in patch_points.ANNOUNCEMENTS]
        names += [name for warm in seen.warm for name in warm.reached]
        return list(dict.fromkeys([*names, *[patch_points.SERVE_HTTP] * bool(names and seen.probe)]))[:32]

    def _compiled(self, plan: Plan, folder: SharedDir, seen: Observed) -> list[str]:
        """What the engine has compiled into a restored cache, as phrases."""
        offer, limits, workspace = plan.grant.offer, plan.grant.limits, self._workspace
        if not (offer and seen.all_warm and seen.applied and seen.applied.restored):
            return []

        def look() -> list[ScannedFile]:
            files = file_selection.shareable(
                workspace, limits, single_rank=plan.single_rank, ranks_agree=plan.ranks_agree
            )
            compiled = workspace.inventory.compiled_since(offer.generation, files)
            return compiled + file_selection.unshared_kernels(workspace, limits)

        try:
            files = file_selection.with_access(folder, look)
        except (OSError, WarmstartError) as error:
            return [f"an unknown number of kernels ({error})"]
        # With no probe, nothing holds the engine back after its warm-up, and its work is no part of the start.
        return file_selection.describe([found for found in files if seen.probe or found.mtime_ns / 1e9 <= seen.warm_at])


def _publish_task(plan: Plan, report: Report, seen: Observed, now: float) -> PublishTask | None:
    if not report.proven or seen.applied is None:
        return None
    offer = plan.grant.offer if seen.applied.restored else None
    if offer and not offer.validated and report.outcome is Outcome.UNUSED:
        return None
    at_once = offer is None or report.reason in (Reason.COMPILED_MORE, Reason.NOT_LOADED)
    return PublishTask(
        plan=plan,
        build=start_outcome.build_of(report, seen, offer.build if offer else None),
        generation=new_id(),
        proven_at=seen.probe.at if seen.probe else seen.warm_at,
        parent=offer.generation if offer else None,
        due_at=now if at_once else now + plan.grant.limits.growth_seconds,
        reduced=bool(offer and offer.reduced),
        has_new_graphs=bool(offer and not offer.reduced) and any(warm.compiled for warm in seen.warm),
    )


def _out_of_memory_kills() -> str:
    """The machine's count. Another pod's kill can clear a cache of one failure, and never blames one."""
    with suppress(OSError):
        return next(
            (line for line in Path("/proc/vmstat").read_text().splitlines() if line.startswith("oom_kill ")), ""
        )
    return ""
