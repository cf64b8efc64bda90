"""All that the agent does for the registry's sake, off the engine's path: reports first, then publishing."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait

from warmstart.errors import LimitError, RefusedError, UnsafeStoreError, WarmstartError
from warmstart.messages import Broker, PublishReport, Receipt, Report
from warmstart.reasons import Publication
from warmstart_agent.background import in_background
from warmstart_agent.journal import Duty, Journal, Letter
from warmstart_agent.publishing import Publisher
from warmstart_agent.workspace import Workspace
from warmstart_hook.mailbox import new_id

log = logging.getLogger("warmstart")
Listener = Callable[[Report, Receipt], None]

_LETTERS_KEPT = 64
_LONGEST_PAUSE_SECONDS = 30
_UPLOAD_ATTEMPTS = 20
_RECEIPT_SECONDS = 5
_STALLED_SECONDS = 15


class Courier:
    def __init__(self, workspace: Workspace, broker: Broker, journal: Journal, listener: Listener) -> None:
        self._workspace = workspace
        self._broker = broker
        self._journal = journal
        self._listener = listener
        self._announced: set[str] = set()
        self._work = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def post(self, letter: Letter) -> None:
        with self._journal.editing() as state:
            state.outbox = [*state.outbox, letter][-_LETTERS_KEPT:]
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
            letter = self._journal.state.outbox[0]
            try:
                if letter.report:
                    self._announce(letter.report, self._send(letter.report))
                if letter.published:
                    self._broker.published(letter.published)
            except RefusedError as error:
                self._announce_undelivered()
                log.warning("a report was refused: %s", error)
            with self._journal.editing() as state:
                state.outbox = [each for each in state.outbox if each is not letter]

    def _send(self, report: Report) -> Receipt:
        """The receipt explains a miss better, but the outcome is not kept from people while the registry stalls."""
        receipt = in_background(lambda: self._broker.report(report))
        if not wait([receipt], _RECEIPT_SECONDS).done:
            self._announce_undelivered()
        return receipt.result()

    def _announce(self, report: Report, receipt: Receipt) -> None:
        if report.start not in self._announced:
            self._announced.add(report.start)
            self._listener(report, receipt)

    def _announce_undelivered(self) -> None:
        for letter in self._journal.state.outbox:
            if letter.report:
                self._announce(letter.report, Receipt(letter.report.message()))

    def _publish(self) -> None:
        duty = self._journal.state.duty
        if duty is None or duty.due_at > time.time() or self._journal.state.outbox:
            return
        plan, final = duty.plan, False
        try:
            publisher = Publisher(self._workspace, self._broker, duty)
            report = publisher.publish() if publisher.has_news() else None
        except (WarmstartError, OSError) as error:
            final = isinstance(error, (LimitError, UnsafeStoreError)) or duty.attempts >= _UPLOAD_ATTEMPTS
            reason = error.reason.sentence(str(error)) if isinstance(error, WarmstartError) else str(error)
            report = PublishReport(plan.start, plan.grant.key, Publication.ERROR, reason[:1000])
        with self._journal.editing() as state:
            repeated = report is None or (
                report.result == duty.last_result and report.result is not Publication.PUBLISHED
            )
            if (not _reschedule(duty, report) or final) and state.duty is duty:
                state.duty = None
        if report and not repeated:
            log.info("publishing: %s", ": ".join(filter(None, (report.result, report.detail))))
            self.post(Letter(published=report))


def _reschedule(duty: Duty, report: PublishReport | None) -> bool:
    """Sets when to look again. Returns whether there is any point in that."""
    limits, result = duty.plan.grant.limits, report.result if report else None
    duty.last_result = result or duty.last_result
    duty.due_at = time.time() + limits.growth_seconds
    if result is Publication.PUBLISHED:
        duty.parent, duty.generation, duty.attempts = duty.generation, new_id(), 0
        duty.has_new_graphs = False
    elif result is Publication.ERROR:
        duty.attempts += 1
        duty.due_at = time.time() + min(2**duty.attempts, limits.lease_seconds)
    elif result is Publication.LEASE_HELD:
        duty.due_at = time.time() + min(limits.lease_seconds, _LONGEST_PAUSE_SECONDS)  # Its holder may vanish.
    elif result is Publication.EXISTS:
        return duty.parent is not None  # The parent may be a Candidate still.
    return result in (None, Publication.PUBLISHED, Publication.ERROR, Publication.LEASE_HELD)
