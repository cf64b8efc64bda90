"""The outbox, against a real registry whose first requests fail."""

import math

import pytest

from harness.runs import SCOPE
from harness.tools import eventually
from warmstart.errors import GatewayError
from warmstart.model.messages import Caller
from warmstart.model.reports import Skipped
from warmstart.reasons import Reason
from warmstart.registry.session import Session
from warmstart_agent.pod.journal import Journal
from warmstart_agent.pod.state import QueuedReport
from warmstart_agent.pod.workspace import Workspace
from warmstart_agent.publish.outbox import Outbox
from warmstart_agent.restore.build_cache import BuildCache

REPORT = Skipped("1" * 16, Reason.INTERRUPTED)


class Flaky(Session):
    failures = 0

    def report(self, report):
        self.failures -= 1
        if self.failures >= 0:
            raise GatewayError("it is down")
        return super().report(report)


@pytest.fixture
def parts(site, tmp_path):
    registry = Flaky(site.registry, SCOPE, Caller(SCOPE.name, "pod", "bench"))
    journal, shown = Journal(tmp_path / "journal"), []
    workspace = Workspace(tmp_path)
    outbox = Outbox(
        workspace, registry, journal, BuildCache(workspace, registry), lambda report, _: shown.append(report)
    )
    outbox.post(QueuedReport(REPORT))
    return outbox, registry, journal, shown


def test_a_report_is_retried_with_growing_pauses_and_shown_and_warned_of_once(parts, monkeypatch, caplog):
    outbox, registry, journal, shown = parts
    registry.failures, pauses = 7, []
    monkeypatch.setattr(outbox, "_sleep", lambda seconds: len(pauses) < 8 and pauses.append(seconds))
    outbox.start()
    eventually(lambda: len(pauses) == 8)
    outbox.close(30)
    assert pauses == [1, 2, 4, 8, 8, 8, 8, 0.5]
    assert (journal.state.outbox, shown, caplog.text.count("it is down")) == ([], [REPORT], 1)


def test_closing_ends_the_retries_and_leaves_the_report_for_the_next_agent(parts):
    outbox, registry, journal, shown = parts
    registry.failures = math.inf
    outbox.start()
    eventually(lambda: shown)
    outbox.close(30)
    assert not outbox._thread.is_alive()
    assert (journal.state.outbox, shown) == ([QueuedReport(REPORT)], [REPORT])
