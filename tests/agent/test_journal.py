"""The state that the main loop and the outbox's thread share."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from warmstart.model.messages import Grant
from warmstart.reasons import Reason
from warmstart_agent.pod.journal import Journal
from warmstart_agent.pod.state import AgentState, Phase, Plan, StartState


def test_no_update_is_lost_between_threads_or_on_disk(tmp_path):
    journal, names = Journal(tmp_path / "journal"), [f"{number:03}" for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: journal.update(lambda state: replace(state, keys=[*state.keys, name])), names))
    assert sorted(journal.state.keys) == names
    assert Journal(tmp_path / "journal").state == journal.state


def test_an_upload_that_outlasts_its_start_does_not_change_the_next(tmp_path):
    journal, newer = Journal(tmp_path / "journal"), StartState(Plan("new", {}, Grant("", Reason.NO_ENTRY)))
    journal.update(lambda state: replace(state, start=newer))
    journal.update_start("old", lambda start: replace(start, phase=Phase.ENDED))
    assert journal.state.start == newer
    journal.update_start("new", lambda start: replace(start, phase=Phase.ENDED))
    assert journal.state.start.phase is Phase.ENDED


@pytest.mark.parametrize("saved", ['{"start": {', '{"of_another_release": true}'])
def test_after_an_unreadable_journal_the_agent_begins_afresh(tmp_path, caplog, saved):
    (tmp_path / "journal").write_text(saved)
    assert Journal(tmp_path / "journal").state == AgentState()
    assert "saved state is unreadable" in caplog.text
