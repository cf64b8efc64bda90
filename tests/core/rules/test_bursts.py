"""Many new pods on one Candidate."""

import pytest

from tests.core.world import FACTORS
from warmstart.policy import Limits
from warmstart.reasons import Outcome, Reason


def burst(world, count):
    pods = [world.pod() for _ in range(count)]
    return pods, [pod.ask().offer is not None for pod in pods]


def test_every_new_pod_gets_the_candidate_however_many_and_no_restart_does(world):
    restarting = world.pod()
    restarting.run()
    world.candidate()
    assert restarting.ask().reason is Reason.AWAITING_TRIAL
    pods, granted = burst(world, 120)
    assert all(granted)
    assert {pod.serve().outcome for pod in reversed(pods)} == {Outcome.TRIAL}
    assert (world.state(), [each.what for each in world.record().evidence]) == ("Validated", ["published", "validated"])


def test_the_first_failure_stops_all_grants_and_a_whole_burst_is_one_quarantine(world):
    world.candidate()
    pods, _ = burst(world, 20)
    pods[0].crash()
    assert burst(world, 3)[1] == [False] * 3
    for pod in pods[1:]:
        pod.crash()
    assert [pod.run().outcome for pod in pods] == [Outcome.MISS] * 20
    assert (world.state(), world.record().quarantines) == ("Quarantined", 1)


def test_after_a_quarantine_trials_are_one_at_a_time(world):
    world.candidate()
    assert world.strike().publish() == "published"
    assert burst(world, 3)[1] == [True, False, False]


def test_a_limit_that_the_user_set_is_kept(world):
    world.configure(limits=Limits(max_trials=2))
    world.candidate()
    assert burst(world, 3)[1] == [True, True, False]


@pytest.mark.parametrize("first", ["failure", "pass"])
@pytest.mark.parametrize("ending", ["convicts", "fails too", "never reports"])
def test_a_failed_trial_keeps_a_cache_from_use_whenever_another_passes(world, first, ending):
    world.candidate()
    (failing, lucky), _ = burst(world, 2)
    for step in (failing.crash, lucky.serve)[:: 1 if first == "failure" else -1]:
        step()
    assert world.state() == ("Candidate" if first == "failure" else "Validated")
    assert (world.pod().ask().reason, lucky.ask().offer) == (Reason.AWAITING_TRIAL, None)
    assert world.pod(factors={**FACTORS, "config.batch": "1"}).borrow() == []
    if ending == "convicts":
        failing.run()
    elif ending == "fails too":
        failing.ask(), failing.crash()
    else:
        world.now += Limits().lease_seconds + 1
    world.pod().run()
    assert world.state() == ("Quarantined" if ending == "convicts" else "Validated")
    assert bool(world.pod().ask().offer) is (ending != "convicts")
