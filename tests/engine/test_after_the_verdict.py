"""A start is watched for some minutes after it has passed its probe."""

import pytest

from harness.runs import TOY_SERVERS, completion, toy_settings
from harness.tools import free_port

pytestmark = pytest.mark.slow
SEGFAULT = "is_bad and os.kill(os.getpid(), signal.SIGSEGV)"


@pytest.mark.parametrize("crash", [SEGFAULT, "is_bad and os._exit(139)", "is_bad and sys.exit(1)"])
@pytest.mark.thorough
def test_a_candidate_that_crashes_after_its_trial_is_replaced_and_its_work_is_not_run_again(site, crash):
    site.program(KERNEL="bad")
    runs = [site.program(after=crash) for _ in range(3)]
    assert [run.outcomes for run in runs] == [
        ["trial trial-passed", "failed warm-crash"],
        ["miss cold-retry"],
        ["trial trial-passed"],
    ]
    assert [run.wait() for run in runs] == [1 if "sys.exit" in crash else 139, 0, 0]


@pytest.mark.parametrize("end", ["sys.exit(1)", "raise KeyError"])
@pytest.mark.thorough
def test_a_program_that_always_fails_after_its_answer_costs_its_cache_no_strike(site, end):
    site.validate_program()
    assert [site.program(after=end).outcomes[0].split()[0] for _ in range(3)] == ["hit", "miss", "hit"]
    assert site.evidence() == ["published", "validated"]


def test_a_crash_in_the_libraries_teardown_is_no_failure(site):
    site.validate_program()
    teardown = "class Bad:\n def __del__(self, abort=os.abort): abort()\nsys.bad = Bad()"
    run = site.program(after=teardown)
    assert (run.outcomes, run.wait()) == (["hit validated"], 134)


@pytest.mark.s3
@pytest.mark.apiserver
@pytest.mark.parametrize(("server", "needs"), TOY_SERVERS.values(), ids=TOY_SERVERS)
@pytest.mark.thorough
def test_in_a_pod_a_server_that_raises_under_traffic_restarts_cold_and_replaces_its_cache(fleet, server, needs):
    settings = toy_settings({"port": (port := free_port()), "fault": "late-error", **needs})
    with fleet.pod() as pod:
        pod.start(server, settings)
        pod.until(lambda: fleet.site.state() == "Candidate")
    with fleet.pod() as pod:
        pod.start(server, settings)
        pod.until(lambda: pod.engines[-1].served)
        assert (pod.outcome(), completion(port), pod.outcome(2)) == ("trial trial-passed", None, "failed warm-crash")
        pod.start(server, settings)
        assert (pod.outcome(3), pod.until(lambda: completion(port))) == ("miss cold-retry", -1.5)
        pod.until(lambda: fleet.site.evidence().count("published") == 2)
    assert fleet.site.evidence() == ["published", "validated", "strike", "quarantined", "published"]


@pytest.mark.s3
@pytest.mark.apiserver
@pytest.mark.thorough
def test_in_a_pod_an_orderly_stop_is_followed_by_a_hit_and_a_kill_by_a_cold_start(fleet):
    fleet.validate()
    with fleet.pod() as pod:
        pod.serve_toy(), pod.outcome(), pod.engines[-1].stop()
        pod.serve_toy(), pod.outcome(2), pod.engines[-1].kill()
        pod.serve_toy()
        pod.until(lambda: "strike" in fleet.site.evidence())
        assert pod.outcomes == ["hit validated", "hit validated", "miss cold-retry"]
