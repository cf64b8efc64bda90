"""A warm start is ended if it makes no progress, and only then."""

import os
import signal
import time

import pytest

from harness.runs import PROGRAM, completion, shell, stages

pytestmark = pytest.mark.slow
HUNG = ["failed warm-hang", "miss cold-retry"]
HOLDS_THE_GIL = "import ctypes\nif is_bad: ctypes.PyDLL(None).system(b'exec sleep 60')"


@pytest.fixture
def site(site):
    site.set_policy(limits={"hangSeconds": 1})
    return site


@pytest.mark.parametrize(
    "hang", [{"answer": "is_bad and time.sleep(60)"}, {"during": HOLDS_THE_GIL}], ids=["first answer", "with the GIL"]
)
@pytest.mark.thorough
def test_a_hang_is_ended_with_its_stack_and_its_cache_quarantined(site, hang):
    site.program(KERNEL="bad")
    run = site.program(**hang)
    assert (run.outcomes, run.wait()) == (HUNG, 0)
    assert "in stage" in run.reports[0]["error"]
    assert "quarantined" in site.evidence()


@pytest.mark.thorough
def test_a_server_whose_first_request_hangs_is_ended(site, each_engine):
    first = site.start_server()
    first.report(), first.stop()
    run = site.start_server(fault="slow-request")
    run.report(2)
    assert (run.outcomes, run.until(lambda: completion(run.port))) == (HUNG, -1.5)


def test_a_warm_up_that_keeps_compiling_is_not_ended(site):
    site.program()
    slow = "for n in range(8): time.sleep(0.5); kernel.with_name(f'{n}.cubin').write_text('new')"
    assert site.program(during=slow).outcomes == ["trial trial-passed"]


def test_a_child_that_is_forked_in_the_warm_up_can_exit(site):
    site.validate_program(during="pid = os.fork()\nif not pid: sys.exit(0)\nos.waitpid(pid, 0)")


@pytest.mark.thorough
def test_time_spent_waiting_for_a_worker_s_weights_is_no_hang(site):
    both = shell('rm -f ready; STAGE_BEFORE="$SLOW" "$@" & "$@" && wait $!')
    waits = "Path('ready').touch() if 'sleep' in os.environ['STAGE_BEFORE'] else None\n"
    waits += "while not Path('ready').exists(): time.sleep(0.02)"
    assert site.program(both, before="pass", during=waits, SLOW="time.sleep(1)").outcomes == ["miss no-entry"]
    assert site.program(both, before="pass", during=waits, SLOW="time.sleep(7)").outcomes == ["trial trial-passed"]


@pytest.mark.parametrize("end", ["stop", "kill"], ids=["SIGTERM", "SIGKILL of the whole group"])
def test_a_hang_that_a_service_manager_ends_before_our_limit_costs_one_start(site, end):
    site.set_policy()
    site.program(KERNEL="bad")
    hang = stages({"during": "is_bad and (time.sleep(0.5), say('hanging'), time.sleep(60))"})
    run = site.start(PROGRAM, hang)
    run.says("hanging")
    getattr(run, end)()
    assert (run.outcomes, site.evidence()) == (["skipped interrupted"] * (end == "stop"), ["published"])
    assert site.program(**hang).outcomes == ["miss cold-retry"]
    assert "quarantined" in site.evidence()


@pytest.mark.s3
@pytest.mark.apiserver
@pytest.mark.thorough
def test_in_a_pod_a_stopped_engine_is_not_ended_and_one_that_holds_the_gil_is(fleet):
    fleet.set_limits(hangSeconds=1)
    with fleet.pod() as pod:
        pod.start(PROGRAM, stages({"KERNEL": "bad", "after": "time.sleep(60)"}))
        pod.until(lambda: fleet.site.state() == "Candidate")
    with fleet.pod() as pod:
        engine = pod.start(PROGRAM, stages({"during": "os.kill(os.getpid(), signal.SIGSTOP); time.sleep(0.5)"}))
        time.sleep(4)
        os.kill(engine.process.pid, signal.SIGCONT)
        assert (engine.wait(), pod.outcome()) == (0, "trial trial-passed")
    with fleet.pod() as pod:
        engine = pod.start(PROGRAM, stages({"during": HOLDS_THE_GIL}))
        assert engine.wait() != 0
        assert pod.outcome() == "failed warm-hang"
