"""Sends queued reports to the registry and then publishes, on a thread that no start waits for."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress

import tenacity
from msgspec.structs import replace

from warmstart.errors import TYPED_REFUSALS, LimitError, RefusedError, UnsafeStoreError, WarmstartError
from warmstart.model import keys
from warmstart.model.client import RegistryClient
from warmstart.model.messages import InUse, PublishReport
from warmstart.model.reports import Miss, Receipt, Report
from warmstart.reasons import Publication, Reason
from warmstart_agent.background import in_background
from warmstart_agent.pod.journal import Journal
from warmstart_agent.pod.state import AgentState, Phase, Plan, PublishTask, QueuedReport
from warmstart_agent.pod.workspace import Workspace
from warmstart_agent.publish import schedule
from warmstart_agent.publish.upload import Publisher
from warmstart_agent.restore.build_cache import BuildCache
from warmstart_hook import layout

log = logging.getLogger("warmstart")
# Shows a start's outcome to the user. It is called once for each start, even if the registry cannot be reached.
Listener = Callable[[Report, Receipt], None]

_REPORTS_KEPT = 64
_POLL_SECONDS = 0.5
# After an outage, the controller waits a little longer than this before it takes a pod for silent.
_MAX_BACK_OFF_SECONDS = 8
_RECEIPT_SECONDS = 5
_STALLED_SECONDS = 15
_IN_USE_SECONDS = 6 * 3600


def with_queued(state: AgentState, *reports: QueuedReport) -> AgentState:
    return replace(state, outbox=[*state.outbox, *reports][-_REPORTS_KEPT:])


def with_report(state: AgentState, report: Report) -> AgentState:
    """Queues a start's report. A miss that will publish nothing says so too."""
    queued = [QueuedReport(report=report)]
    if isinstance(report, Miss) and not report.proven and report.key and not report.follow_up:
        queued.append(
            QueuedReport(published=PublishReport(report.start, report.key, Publication.UNPROVEN, report.detail))
        )
    return with_queued(state, *queued)


class Outbox:
    """The thread that sends queued reports in order, and publishes when that is due."""

    def __init__(
        self, workspace: Workspace, registry: RegistryClient, journal: Journal, builds: BuildCache, listener: Listener
    ) -> None:
        self._workspace = workspace
        self._registry = registry
        self._journal = journal
        self._builds = builds
        self._builds_published_for = ""
        self._listener = listener
        self._shown: set[str] = set()
        self._shown_lock = threading.Lock()
        self._work = threading.Event()
        self._in_use_at = time.time()
        self._closing = False
        self._last_round = False
        self._thread = threading.Thread(target=self._run, name="outbox", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def post(self, queued: QueuedReport) -> None:
        self._journal.update(lambda state: with_queued(state, queued))
        self.wake()

    def wake(self) -> None:
        """Ends any back-off, since there is something new to send."""
        self._work.set()

    def close(self, seconds: float) -> None:
        """Makes one last attempt at all that is due. It gives up early if the registry accepts no report."""
        self._closing = True
        self.wake()
        waiting = self._journal.state.outbox[:1]
        self._thread.join(min(seconds, _STALLED_SECONDS))
        if not waiting or waiting != self._journal.state.outbox[:1]:
            self._thread.join(max(seconds - _STALLED_SECONDS, 0))
        self._show_unsent()

    def _run(self) -> None:
        with_back_off = tenacity.Retrying(
            wait=tenacity.wait_exponential(max=_MAX_BACK_OFF_SECONDS),
            sleep=self._sleep,
            after=self._round_failed,
            stop=lambda _: self._last_round,
            retry_error_callback=lambda _: None,
        )
        while True:
            with_back_off(self._round)
            if self._last_round:
                return
            self._sleep(_POLL_SECONDS)

    def _sleep(self, seconds: float) -> None:
        self._work.wait(seconds)

    def _round(self) -> None:
        self._work.clear()
        self._last_round = self._closing
        self._send_queued()
        self._publish()
        self._publish_builds()
        self._say_in_use()

    def _round_failed(self, attempt: tenacity.RetryCallState) -> None:
        self._show_unsent()
        if attempt.attempt_number == 1 and attempt.outcome:
            error = attempt.outcome.exception()
            unexpected = None if isinstance(error, WarmstartError) else error
            log.warning("could not report to the registry, and will try again: %s", error, exc_info=unexpected)

    def _send_queued(self) -> None:
        """Sends the reports in order, so that a strike is in the record before the same pod asks to publish."""
        while queue := self._journal.state.outbox:
            self._send(queue[0])

    def _send(self, queued: QueuedReport) -> None:
        try:
            if queued.report:
                receipt = self._receipt_for(queued.report)
                self._show(queued.report, receipt)
                self._act_on(receipt, queued.report)
            if queued.published:
                self._registry.published(queued.published)
        except (RefusedError, *TYPED_REFUSALS) as error:
            self._show_unsent()
            log.warning("a report was refused: %s", error)
        self._journal.update(lambda state: replace(state, outbox=[each for each in state.outbox if each is not queued]))

    def _act_on(self, receipt: Receipt, report: Report) -> None:
        """A leader that is ended for its peers publishes nothing, since its answers would be the reference."""
        self._journal.update_start(
            report.start,
            lambda start: replace(
                start, key=receipt.key, publish_task=None if receipt.end_engine else start.publish_task
            ),
        )
        if keys.spans_pods(report.factors) and not report.follow_up:
            with suppress(OSError):
                name = layout.END_FOR_PEERS if receipt.end_engine else layout.PEERS_CLEARED
                self._workspace.start_folder(report.start).write(name, b"")

    def _receipt_for(self, report: Report) -> Receipt:
        """The receipt explains a miss better. If the registry is slow, the outcome is shown without it."""
        receipt = in_background(lambda: self._registry.report(report))
        if not wait([receipt], _RECEIPT_SECONDS).done:
            self._show_unsent()
        return receipt.result()

    def _show(self, report: Report, receipt: Receipt) -> None:
        with self._shown_lock:  # `close` may get here while the thread still runs.
            if report.is_shown and report.start not in self._shown:
                self._shown.add(report.start)
                self._listener(report, receipt)

    def _show_unsent(self) -> None:
        for queued in self._journal.state.outbox:
            if queued.report:
                self._show(queued.report, Receipt(queued.report.message()))

    def _publish_builds(self) -> None:
        start = self._journal.state.start
        if start and start.proof and start.plan.start != self._builds_published_for:
            self._builds_published_for = start.plan.start
            self._builds.publish()

    def _say_in_use(self) -> None:
        start, now = self._journal.state.start, time.time()
        if start and start.phase is Phase.JUDGED and start.proof and now > self._in_use_at + _IN_USE_SECONDS:
            self._in_use_at = now
            with suppress(WarmstartError):  # The next time is soon enough.
                self._registry.in_use(InUse(start.key or start.plan.grant.key))

    def _publish(self) -> None:
        for start in self._journal.state.all_starts():
            task, plan = start.publish_task, start.plan
            if task and start.is_publishing(time.time()) and not self._journal.state.outbox:
                self._publish_start(plan, task)
                self._send_queued()

    def _publish_start(self, plan: Plan, task: PublishTask) -> None:
        workspace, report, can_retry = self._workspace, None, True
        tree = workspace.tree_of(plan.start)
        try:
            report, reduced = Publisher(workspace, self._registry, plan, task).publish()
            task = replace(task, reduced=reduced)
        except (WarmstartError, OSError) as error:
            if workspace.tree_of(plan.start) != tree:  # The next engine has moved it.
                self._publish_start(plan, task)
                return
            can_retry = not isinstance(error, (LimitError, UnsafeStoreError))
            reason = (
                error.reason.sentence(str(error)) if isinstance(error, WarmstartError) else error.strerror or str(error)
            )
            report = PublishReport(plan.start, plan.grant.key, Publication.ERROR, reason[:1000])
        except MemoryError:
            report = PublishReport(plan.start, plan.grant.key, Publication.ERROR, Reason.AGENT_MEMORY.sentence())
        result = report.result if report else None
        following = schedule.next_task(task, result, plan.grant.limits, time.time()) if can_retry else None
        if result is not Publication.ERROR or following is None:
            workspace.release(plan.start)
        is_latest = self._journal.state.start and self._journal.state.start.plan.start == plan.start
        following = following if is_latest or result is Publication.ERROR else None
        # A failure since then has taken the task away.
        self._journal.update_start(
            plan.start, lambda start: replace(start, publish_task=start.publish_task and following)
        )
        if report and (result is Publication.PUBLISHED or result != task.last_result):
            log.info("publishing: %s", ": ".join(filter(None, (report.result, report.detail))))
            self.post(QueuedReport(published=report))
