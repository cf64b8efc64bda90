"""The agent's phases, and what it does between them."""

import json
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from harness.runs import TOY
from harness.tools import eventually
from tests.agent import samples
from warmstart.model.messages import PublisherInfo
from warmstart_agent.check import oom_kills
from warmstart_agent.pod.state import Phase, PublishTask
from warmstart_hook import layout, messages


@pytest.mark.slow
def test_a_server_s_start_goes_through_each_phase_and_a_restarted_agent_keeps_it(site, bench):
    """The test sends the messages. A process holds the lock, as a worker would."""
    assert (bench.agent.phase, bench.agent.start_id) == (Phase.IDLE, None)
    bench.workspace.shared.write(layout.LAUNCHES, b".")
    start, folder = bench.begin({})
    hold = (
        "import sys, time, warmstart_hook.shared_dir as s; s.SharedDir(sys.argv[1]).hold(sys.argv[2]); time.sleep(99)"
    )
    worker = site.spawn([sys.executable, "-c", hold, bench.workspace.path / layout.STARTS / start, layout.ALIVE], {})
    worker.until(lambda: folder.is_held(layout.ALIVE))
    now = time.time()
    steps = [
        (lambda: messages.START_REQUEST.send(folder, samples.request()), Phase.WARMING_UP),
        (lambda: messages.APPLIED.send(folder, samples.applied()), Phase.WARMING_UP),
        (lambda: messages.LAST_INSPECTION.send(folder, samples.inspection(), "0"), Phase.WARMING_UP),
        (lambda: messages.WARMED_UP.send(folder, samples.warmed_up(at=now), "0"), Phase.PROBING),
        (lambda: messages.PROBE_RESULT.send(folder, samples.probe(at=now), "0"), Phase.JUDGED),
        (worker.kill, Phase.ENDED),
    ]
    for act, phase in steps:
        act()
        bench.agent.step()
        assert messages.VERDICT.is_in(folder) is not phase.awaits_verdict
        bench.restart_agent()
        assert (bench.agent.phase, bench.agent.start_id) == (phase, start)
    assert [(report.outcome, report.proven) for report in bench.reports] == [("miss", True)]


@pytest.mark.slow
def test_an_out_of_memory_kill_blames_no_cache(site, request, monkeypatch):
    """The SIGKILL is real. The kernel's count of its victims is a fake."""
    site.validate_toy()
    bench, before = request.getfixturevalue("bench"), site.record()
    settings = {"WARMSTART_DIR": str(bench.workspace.path), "PYTHONPATH": str(bench.workspace.path / "hook")}

    def start(**more):
        return site.spawn(TOY, {**settings, **more})

    def step_until(check):
        eventually(lambda: bench.agent.step() or check(), pause=0.01)

    engine = start(TOY_FAULT="hang")
    step_until(lambda: "toy: hanging" in engine.log)
    kills = oom_kills.count()
    monkeypatch.setattr(oom_kills, "count", lambda: kills + 1)
    engine.kill()
    step_until(lambda: bench.reports)
    start()
    step_until(lambda: len(bench.reports) == 2)
    assert [report.reason for report in bench.reports] == ["out-of-memory", "cold-retry"]
    assert site.record() == before


def test_the_sidecar_loads_neither_boto3_nor_kopf():
    code = "import sys, warmstart_agent.__main__; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "warmstart_agent" in loaded
    assert not loaded & {"boto3", "botocore", "kopf", "kubernetes", "aiohttp", "cryptography", "torch"}


def test_the_end_of_a_watch_keeps_what_a_publish_has_changed_meanwhile(bench, monkeypatch):
    start, _ = bench.begin({"identity": json.dumps(samples.request()).encode()})
    bench.agent.step(), bench.agent.step()
    journal = bench.agent._journal
    task = PublishTask(PublisherInfo("0" * 64), "1" * 16, 0, None, due_at=9e10, factors={}, inputs=[])
    journal.update_start(start, lambda each: replace(each, phase=Phase.WATCHED, publish_task=task))
    published, look = replace(task, parent="2" * 16), bench.agent._look

    def publish_and_look(*arguments, **options):
        journal.update_start(start, lambda each: replace(each, publish_task=published))
        return look(*arguments, **options)

    monkeypatch.setattr(bench.agent, "_look", publish_and_look)
    bench.agent.step()
    assert (journal.state.start.phase, journal.state.start.publish_task) == (Phase.ENDED, published)
