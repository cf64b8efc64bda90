"""Sends queued reports to the registry and then publishes, on a thread that no start waits for."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait

from warmstart.errors import TYPED_REFUSALS, LimitError, RefusedError, UnsafeStoreError, WarmstartError
from warmstart.model.messages import PublishReport, Receipt, RegistryClient, Report
from warmstart.reasons import Publication
from warmstart_agent.background import in_background
from warmstart_agent.journal import Journal, PublishTask, QueuedReport
from warmstart_agent.publish.upload import Publisher
from warmstart_agent.workspace import Workspace
from warmstart_hook.shared_dir import new_id

log = logging.getLogger("warmstart")
Listener = Callable[[Report, Receipt], None]

_REPORTS_KEPT = 64
_LONGEST_PAUSE_SECONDS = 30
_UPLOAD_ATTEMPTS = 20
_RECEIPT_SECONDS = 5
_STALLED_SECONDS = 15


class Outbox:
    """The thread that sends queued reports in order, and publishes when that is due."""

    def __init__(self, workspace: Workspace, broker: RegistryClient, journal: Journal, listener: Listener) -> None:
        self._workspace = workspace
        self._broker = broker
        self._journal = journal
        self._listener = listener
        self._announced: set[str] = set()
        self._work = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="outbox", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def post(self, queued: QueuedReport) -> None:
        with self._journal.editing() as state:
            state.outbox = [*state.outbox, queued][-_REPORTS_KEPT:]
        self._work.set()

    def close(self, seconds: float) -> None:
        """Makes one last attempt at all that is due, unless the registry does not even take a report."""
        self._closing = True
        self._work.set()
        waiting = self._journal.state.outbox[:1]
        self._thread.join(min(seconds, _STALLED_SECONDS))
        if not waiting or waiting != self._journal.state.outbox[:1]:
            self._thread.join(max(seconds - _STALLED_SECONDS, 0))
        self._announce_undelivered()

    def _run(self) -> None:
        pause = 0.5
        while True:
            last = self._closing
            self._work.clear()
            try:
                self._deliver()
                self._publish()
                self._deliver()
                pause = 0.5
            except Exception as error:
                self._announce_undelivered()
                if pause == 0.5:
                    log.warning(
                        "reports wait for the registry: %s", error, exc_info=not isinstance(error, WarmstartError)
                    )
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            if last:
                return
            self._work.wait(pause)

    def _deliver(self) -> None:
        """In order, so that a strike is in the record before the same pod asks to publish."""
        while self._journal.state.outbox:
            queued = self._journal.state.outbox[0]
            try:
                if queued.report:
                    self._announce(queued.report, self._send(queued.report))
                if queued.published:
                    self._broker.published(queued.published)
            except (RefusedError, *TYPED_REFUSALS) as error:
                self._announce_undelivered()
                log.warning("a report was refused: %s", error)
            with self._journal.editing() as state:
                state.outbox = [each for each in state.outbox if each is not queued]

    def _send(self, report: Report) -> Receipt:
        """The receipt explains a miss better. If the registry is slow, the outcome is logged without it."""
        receipt = in_background(lambda: self._broker.report(report))
        if not wait([receipt], _RECEIPT_SECONDS).done:
            self._announce_undelivered()
        return receipt.result()

    def _announce(self, report: Report, receipt: Receipt) -> None:
        if report.start not in self._announced:
            self._announced.add(report.start)
            self._listener(report, receipt)

    def _announce_undelivered(self) -> None:
        for queued in self._journal.state.outbox:
            if queued.report:
                self._announce(queued.report, Receipt(queued.report.message()))

    def _publish(self) -> None:
        task = self._journal.state.publish_task
        if task is None or task.due_at > time.time() or self._journal.state.outbox:
            return
        plan, final = task.plan, False
        try:
            publisher = Publisher(self._workspace, self._broker, task)
            report = publisher.publish() if publisher.has_news() else None
        except (WarmstartError, OSError) as error:
            final = isinstance(error, (LimitError, UnsafeStoreError)) or task.attempts >= _UPLOAD_ATTEMPTS
            reason = error.reason.sentence(str(error)) if isinstance(error, WarmstartError) else str(error)
            report = PublishReport(plan.start, plan.grant.key, Publication.ERROR, reason[:1000])
        with self._journal.editing() as state:
            repeated = report is None or (
                report.result == task.last_result and report.result is not Publication.PUBLISHED
            )
            if (not _reschedule(task, report) or final) and state.publish_task is task:
                state.publish_task = None
        if report and not repeated:
            log.info("publishing: %s", ": ".join(filter(None, (report.result, report.detail))))
            self.post(QueuedReport(published=report))


def _reschedule(task: PublishTask, report: PublishReport | None) -> bool:
    """Sets when to look again. Returns whether there is any point in that."""
    limits, result = task.plan.grant.limits, report.result if report else None
    task.last_result = result or task.last_result
    task.due_at = time.time() + limits.growth_seconds
    if result is Publication.PUBLISHED:
        task.parent, task.generation, task.attempts = task.generation, new_id(), 0
        task.has_new_graphs = False
    elif result is Publication.ERROR:
        task.attempts += 1
        task.due_at = time.time() + min(2**task.attempts, limits.lease_seconds)
    elif result is Publication.LEASE_HELD:
        task.due_at = time.time() + min(limits.lease_seconds, _LONGEST_PAUSE_SECONDS)  # Its holder may vanish.
    elif result is Publication.EXISTS:
        return task.parent is not None  # The parent may be a Candidate still.
    return result in (None, Publication.PUBLISHED, Publication.ERROR, Publication.LEASE_HELD)
