"""The sidecar, and engines that restart beside it on the same folder."""

import itertools
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from harness.runs import TOY
from harness.tools import missing
from warmstart.admin import actions
from warmstart_hook import layout, messages
from warmstart_hook.check.verdicts import ENDED_BY_HOOK

pytestmark = [pytest.mark.slow, pytest.mark.s3, pytest.mark.apiserver]
RIGHT = [-1.5, -1.5]


def test_a_container_killed_in_mid_compile_publishes_nothing_and_restarts_clean(fleet):
    with fleet.pod() as pod:
        engine = pod.start_toy(fault="half-written", fault_on="cold")
        engine.says("toy: hanging")
        lock = pod.shared / "cache/aiter/lock_module"
        lock.touch()
        engine.kill()
        assert pod.outcome() == "failed cold-failure"
        assert fleet.site.entries() == []
        served = pod.serve_toy()
        assert (served["loaded"], served["answer"], lock.exists()) == (0, RIGHT, False)


def test_a_crash_counts_though_the_kubelet_stops_the_agent_before_it_has_looked(fleet):
    """In a pod that never restarts, the kubelet stops the sidecars as soon as the engine's container has ended."""
    fleet.publish()
    with fleet.pod() as pod:
        engine, agent = pod.start_toy(fault="crash", weights_seconds=2), pod.agents[0].process
        pod.until(lambda: list(pod.shared.glob("cache/**/model.so")))
        agent.send_signal(signal.SIGSTOP)
        assert engine.wait() == 1
        agent.terminate()
        agent.send_signal(signal.SIGCONT)
        assert pod.agents[0].wait() == 0
        assert pod.outcomes == ["failed warm-crash"]


def test_a_restarted_container_never_gets_a_candidate_nor_its_own_files(fleet):
    with fleet.pod() as pod:
        pod.serve_toy()
        pod.until(lambda: fleet.site.state() == "Candidate")
        assert pod.serve_toy()["loaded"] == 0
        assert pod.outcome(2) == "miss awaiting-trial"


def test_a_restarted_container_gets_the_validated_cache_afresh(fleet):
    fleet.validate()
    with fleet.pod() as pod:
        pod.serve_toy()
        next(pod.shared.glob("cache/**/model.so")).write_bytes(b"spoilt")
        pod.engines[-1].stop()
        assert pod.serve_toy()["answer"] == RIGHT
        assert [pod.outcome(1), pod.outcome(2)] == ["hit validated", "hit validated"]


def test_a_cache_is_fetched_before_the_engine_asks(fleet):
    fleet.publish()
    with fleet.pod() as pod:
        pod.serve_toy()
        assert pod.outcome() == "trial trial-passed"
    with fleet.pod() as pod:
        size = fleet.site.record().validated.size
        pod.until(lambda: sum(p.stat().st_size for p in fleet.site.workdir.glob("private/staging/**/*.*")) == size)
        fleet.s3.fail("down", "/data/")
        pod.serve_toy()
        assert pod.outcome() == "hit validated"


def test_a_group_whose_pods_are_replaced_on_failure_heals_after_one_failed_start(fleet):
    fleet.publish()
    seen = []
    for _ in range(2):
        with fleet.pod(group="0") as pod:
            pod.start_toy(fault="crash")
            seen.append(pod.outcome())
    assert seen == ["failed warm-crash", "miss cold-retry"]
    assert "quarantined" in fleet.site.evidence()


def each_step(fleet):
    """Pods whose agent is killed at its first step, its second, and so on, until one gets through."""
    for step in itertools.count(1):
        with fleet.pod(dies_at=step) as pod:
            yield pod
            if len(pod.agents) == 1 and pod.agents[0].running:
                assert step > 10
                return


@pytest.mark.thorough
def test_an_agent_killed_at_any_step_of_a_cold_start_still_publishes_once(fleet):
    site = fleet.site
    for pod in each_step(fleet):
        served = pod.serve_toy()
        assert served["answer"] == RIGHT
        pod.until(lambda: site.state() == "Candidate")
        assert "no answer from the agent" not in pod.engines[0].log
        assert site.evidence() == ["published"]
        assert [finding.ok for finding in actions.verify(site.registry, site.entries())] == [True]
        site.registry.store.delete(site.scope.record(site.entry().key))


@pytest.mark.thorough
def test_an_agent_killed_at_any_step_of_a_wrong_trial_still_ends_it_and_strikes_once(fleet):
    site = fleet.site
    fleet.publish()
    name = site.scope.record(site.entry().key)
    candidate = site.registry.store.get(name, 1 << 20).data
    for pod in each_step(fleet):
        site.registry.store.put(name, candidate)
        engine = pod.start_toy(fault="wrong")
        pod.until(lambda engine=engine: not engine.running)
        assert (engine.wait(), engine.served) == (ENDED_BY_HOOK, [])
        assert pod.serve_toy(fault="wrong")["answer"] == RIGHT
        pod.until(lambda: "quarantined" in site.evidence())
        assert site.evidence().count("strike") == 1


def as_user(uid, preload, then):
    """The interpreter may lie where only root can read, so all is imported before the user changes."""
    return [sys.executable, "-c", f"import os, {preload}; os.umask(0o077); os.setgid({uid}); os.setuid({uid}); {then}"]


def test_agent_and_engine_may_be_different_users_with_no_passwd_entry(fleet, monkeypatch):
    if os.getuid():
        missing("root, to run as other users")
    site = fleet.site
    agent = as_user(61001, "encodings.idna, warmstart_agent.__main__ as agent", "agent.main()")
    # Importing the API as root would make the cache root's.
    unlaunched = "root = os.environ.pop('WARMSTART_DIR'); import toy_engine; os.environ['WARMSTART_DIR'] = root"
    engine = as_user(61002, f"importlib.util, os; {unlaunched}", "toy_engine.main()")
    settings = {"PYTHONPATH": str(Path(TOY[1]).parent), "HOME": "/", "TOY_GROW": "/"}
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        site.folder = Path(name)
        site.workdir = site.folder / "work"
        site.workdir.mkdir()
        site.workdir.chmod(0o777)
        for expected in ("miss no-entry", "trial trial-passed", "hit validated"):
            with fleet.pod(agent=agent) as pod:
                pod.start(engine, settings).says("toy: grown")  # So the restored folders can be written to.
                assert pod.outcome() == expected
                pod.until(lambda: site.state() != "Empty")
                kernels = list(pod.shared.glob("cache/**/*.so"))
                assert all(path.stat().st_uid == 61002 or path.stat().st_mode & 0o002 for path in kernels)
                if expected == "hit validated":
                    pod.engines[-1].stop(), pod.start(engine, settings)
                    assert pod.outcome(2) == expected


@pytest.mark.thorough
def test_without_its_agent_a_trial_is_ended_and_a_hit_serves(fleet):
    fleet.set_limits(waitSeconds=2)
    fleet.publish()
    for is_trial in (True, False):
        with fleet.pod() as pod:
            engine = pod.start_toy(weights_seconds=1, exit=0)
            current = pod.shared / layout.CURRENT
            pod.until(current.exists)
            pod.until((pod.shared / layout.STARTS / current.read_text() / messages.APPLIED.name).exists)
            pod.agents[0].kill()
            assert (engine.wait(), bool(engine.served)) == ((ENDED_BY_HOOK, False) if is_trial else (0, True))
        with fleet.pod() as pod:
            pod.serve_toy(), pod.outcome()
