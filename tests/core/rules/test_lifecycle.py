"""Each rule of an entry's life, through the registry and a real store."""

import pytest

from tests.core import by_hand
from tests.core.world import FACTORS, FILES, KEY, TEAM
from warmstart.admin import gc_plan
from warmstart.errors import DamageError, LimitError, RefusedError
from warmstart.model.messages import AcquireRequest, InUse, Timings
from warmstart.model.records import State
from warmstart.policy import Limits, Retention, Validation
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules import lifecycle
from warmstart.rules.blame import DAY

LEASE = Limits().lease_seconds


def test_a_key_goes_from_miss_to_trial_to_hit(world):
    first = world.pod()
    assert (first.run().reason, world.state()) == (Reason.NO_ENTRY, State.EMPTY)
    assert (first.publish(), world.state()) == (Publication.PUBLISHED, State.CANDIDATE)
    assert (world.pod().run().outcome, world.state()) == (Outcome.TRIAL, State.VALIDATED)
    third = world.pod()
    assert third.run().outcome is Outcome.HIT
    assert third.load() == FILES
    assert [evidence.what for evidence in world.record().evidence] == ["published", "validated"]


def test_one_pod_holds_the_lease_until_it_expires(world):
    slow, other = world.pod(), world.pod()
    assert slow.take_lease().refusal is None
    assert slow.take_lease().refusal is None
    assert other.publish() is Publication.LEASE_HELD
    world.now += LEASE + 1
    assert other.publish() is Publication.PUBLISHED
    with pytest.raises(RefusedError, match="leaseSeconds"):
        slow.commit(slow.upload())
    assert world.record().candidate.id == other.generation


@pytest.mark.parametrize("stage", ["candidate", "validated"])
def test_a_cold_pod_does_not_replace_what_exists(world, stage):
    getattr(world, stage)()
    assert world.pod().publish() is Publication.EXISTS


def test_a_commit_sent_twice_publishes_once(world):
    pod = world.pod()
    pod.take_lease()
    digest = pod.upload()
    pod.commit(digest)
    before = world.objects()
    pod.commit(digest)
    assert world.objects() == before


def test_a_generation_is_never_leased_again(world):
    pod = world.pod()
    pod.generation = world.validated()
    assert pod.take_lease(parent=pod.generation).refusal is Publication.EXISTS
    world.strike(), world.strike()
    assert pod.take_lease().refusal is Publication.BLOCKED


def test_an_upload_that_lacks_a_pack_is_not_published(world):
    pod = world.pod()
    pod.take_lease()
    digest = pod.upload()
    next(path for path in (world.root / TEAM.generation(KEY, pod.generation)).iterdir() if path.name != digest).unlink()
    with pytest.raises(DamageError, match="was not uploaded"):
        pod.commit(digest)
    assert world.state() is State.EMPTY


def test_an_upload_over_the_limits_is_not_published(world):
    world.configure(limits=Limits(max_files=1))
    with pytest.raises(LimitError, match="maxFiles"):
        world.pod().publish()
    assert world.state() is State.EMPTY


def test_a_value_that_could_not_be_read_back_is_not_stored(world):
    with pytest.raises(RefusedError, match="ready_seconds"):
        world.pod().publish(cold=Timings(ready_seconds=-1.0))
    assert world.pod().ask().reason is Reason.NO_ENTRY


@pytest.mark.parametrize("most", [1, 3])
def test_a_candidate_goes_to_max_trials_starts_at_a_time(world, most):
    world.configure(limits=Limits(max_trials=most))
    world.candidate()
    reasons = [world.pod().ask().reason for _ in range(5)]
    assert reasons == [Reason.TRIAL_PASSED] * most + [Reason.AWAITING_TRIAL] * (5 - most)


def test_a_trial_that_asks_twice_keeps_its_slot(world):
    world.candidate()
    pod = world.pod()
    offer = pod.ask().offer
    assert offer and pod.session.acquire(AcquireRequest(pod.start, FACTORS)).offer == offer


def test_a_restarted_container_is_never_a_trial(world):
    pod = world.pod()
    pod.run(), pod.publish()
    assert pod.ask().reason is Reason.AWAITING_TRIAL


def test_a_trial_that_vanishes_frees_its_slot_after_two_cold_starts_and_a_lease(world):
    world.configure(limits=Limits(max_trials=1))
    world.pod().publish(cold=Timings(ready_seconds=100.0))
    assert world.pod().ask().offer
    world.now += 200 + LEASE - 1
    assert world.pod().ask().offer is None
    world.now += 2
    assert world.pod().ask().offer


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (Outcome.TRIAL, Reason.UNPROVEN),
        (Outcome.MISS, Reason.DEADLINE),
        (Outcome.SKIPPED, Reason.INTERRUPTED),
        (Outcome.FAILED, Reason.OUT_OF_MEMORY),
    ],
)
def test_a_trial_with_no_verdict_neither_validates_nor_blames(world, outcome, reason):
    world.candidate()
    pod = world.pod()
    pod.ask()
    pod.tell(outcome, reason, **({"proven": True} if outcome is Outcome.MISS else {}))
    assert world.state() is State.CANDIDATE
    assert world.pod().ask().offer
    pod.run()
    assert world.state() is State.CANDIDATE


def test_one_strike_quarantines_a_candidate_and_nobody_tries_it_meanwhile(world):
    world.candidate()
    pod = world.pod()
    pod.ask(), pod.crash()
    assert (world.state(), world.pod().ask().offer) == (State.CANDIDATE, None)
    pod.run()
    assert world.state() is State.QUARANTINED
    assert world.pod().ask().reason is Reason.QUARANTINED
    assert world.record().evidence[-2].detail == "warm-crash: KeyError\n  vllm.compilation:load:12"


def test_two_strikes_quarantine_a_validated_cache(world):
    world.validated()
    world.strike()
    assert world.state() is State.VALIDATED
    world.strike()
    assert world.state() is State.QUARANTINED


def hits(world, count):
    for _ in range(count):
        world.now += 1
        assert world.pod().run().outcome is Outcome.HIT


@pytest.mark.parametrize(("between", "strikes"), [(1, 2), (8, 2), (10, 3), (40, None)])
def test_strikes_count_as_a_rate_that_successes_lower_and_do_not_erase(world, between, strikes):
    world.validated()
    for count in range(1, 5):
        world.strike()
        assert (world.state() is State.QUARANTINED) is (count == strikes)
        if count == strikes:
            break
        hits(world, between)


def test_a_strike_is_forgotten_after_a_week(world):
    world.validated()
    world.strike()
    world.now += 7 * DAY
    hits(world, 1)
    assert world.strikes() == 0
    world.strike()
    assert world.state() is State.VALIDATED


def test_a_key_whose_caches_serve_long_between_quarantines_is_never_reduced(world):
    for _ in range(4):
        world.validated()
        assert not world.record().validated.reduced
        hits(world, 30)
        world.strike(), world.strike()
    assert world.record().quarantines == 1


@pytest.mark.parametrize("how", ["a month passes", "it is released"])
@pytest.mark.parametrize("is_good", [True, False])
def test_a_full_cache_gets_another_chance_while_the_reduced_one_serves(world, how, is_good):
    for _ in range(2):
        world.candidate(), world.strike()
    reduced, pod = world.validated(), world.pod()
    assert not world.pod().ask().wants_full
    if how == "it is released":
        by_hand.release(world.registry, TEAM, KEY, "admin", discard=False)
    else:
        world.now += 31 * DAY
    assert (pod.ask().wants_full, pod.publish(parent=reduced), pod.lease.reduced) == (True, "published", False)
    world.pod().run() if is_good else world.strike()
    grant = world.pod().ask()
    assert (grant.offer.generation, grant.wants_full) == (pod.generation if is_good else reduced, False)


def test_an_engine_that_still_serves_keeps_its_entry_from_expiring(world):
    world.validated()
    world.now += 31 * DAY
    assert gc_plan.overdue(world.entries(), Retention(), world.now)
    world.pod().session.in_use(InUse(KEY))
    assert not gc_plan.overdue(world.entries(), Retention(), world.now)


def test_a_pod_never_gets_a_cache_that_has_failed_it(world):
    world.validated()
    assert world.strike().ask().offer is None


@pytest.mark.parametrize("stage", ["candidate", "validated"])
def test_a_cache_is_not_blamed_when_the_cold_retry_fails_too(world, stage):
    generation = getattr(world, stage)()
    for _ in range(3):
        pod = world.pod()
        assert pod.ask().offer
        pod.crash(), pod.ask(), pod.crash(), pod.run()
    assert world.record().find(generation) and world.strikes() == 0


def test_a_cold_retry_under_another_key_convicts_nothing(world):
    world.candidate()
    pod = world.pod()
    pod.ask(), pod.crash()
    pod.factors = {**FACTORS, "config.batch": "4"}
    pod.run()
    world.now += world.registry.policy.limits.lease_seconds
    assert world.pod().ask().offer


def test_a_candidate_that_the_engine_ignores_is_neither_validated_nor_struck(world):
    world.candidate()
    pod = world.pod()
    pod.ask()
    pod.tell(Outcome.UNUSED, Reason.NOT_LOADED, proven=True)
    assert (world.state(), [each.what for each in world.record().evidence]) == (State.CANDIDATE, ["published"])
    assert world.pod().ask().offer, "the trial's slot is free for a pod that can load it"


def test_publishing_does_not_loop(world):
    for reduced in (False, False, True):
        world.candidate()
        assert world.record().candidate.reduced is reduced
        world.strike()
    for days in (1, 2, 4):
        world.now += days * DAY - 1
        pod = world.pod()
        assert (pod.run().reason, pod.publish()) == (Reason.UNCACHEABLE, Publication.BLOCKED)
        world.now += 2
        assert (pod.publish(), pod.lease.reduced) == (Publication.PUBLISHED, True)
        world.strike()


def test_a_grown_generation_is_tried_while_the_validated_one_serves(world):
    old, grower, trial = world.validated(), world.pod(), world.pod()
    assert grower.publish({**FILES, "triton/later": b"new"}, parent=old) is Publication.PUBLISHED
    assert trial.ask().offer.generation == grower.generation
    assert world.pod().ask().offer.generation == old
    trial.serve()
    later = world.pod()
    assert later.ask().offer.validated and "triton/later" in later.load()
    assert world.pod().publish(parent=old) is Publication.EXISTS


def test_bad_growth_leaves_the_validated_generation_and_ends_at_the_limit(world):
    world.configure(limits=Limits(max_generations=3))
    old = world.validated()
    for _ in range(2):
        assert world.pod().publish(parent=old) is Publication.PUBLISHED
        world.strike()
    assert world.pod().publish(parent=old) is Publication.GENERATION_LIMIT
    assert (world.record().validated.id, world.record().quarantines) == (old, 0)


def test_nothing_grown_from_a_quarantined_generation_survives_it(world):
    old = world.validated()
    victims = [world.pod(), world.pod()]
    for pod in victims:
        pod.ask(), pod.crash()
    world.pod().publish(parent=old)
    for pod in victims:
        pod.run()
    assert world.record().live() == []
    assert world.pod().publish(parent=old) is Publication.BLOCKED


@pytest.mark.parametrize(
    ("validation", "spans", "pod_tries", "job_at_once", "job_later"),
    [
        (Validation.CANARY, "false", True, False, False),
        (Validation.JOB, "false", False, True, True),
        (Validation.AUTO, "false", True, False, True),
        (Validation.JOB, "true", False, True, True),
        (Validation.AUTO, "true", True, False, True),
    ],
)
def test_validation_decides_who_tries_a_candidate(world, validation, spans, pod_tries, job_at_once, job_later):
    world.configure(validation=validation)
    factors = {**FACTORS, "place.spans_pods": spans}
    world.candidate(factors=factors)
    record, policy = world.entries()[0].record, world.registry.policy
    assert lifecycle.wants_job(record, policy, world.now + 299) is job_at_once
    assert lifecycle.wants_job(record, policy, world.now + 300) is job_later
    pod = world.pod(factors=factors)
    assert bool(pod.session.prefetch().offers) is pod_tries
    assert bool(pod.ask().offer) is pod_tries


def test_a_job_validates_for_the_pods_that_may_not_try(world):
    world.configure(validation=Validation.JOB)
    world.candidate()
    assert world.pod(is_job=True).run().outcome is Outcome.TRIAL
    assert world.pod().run().outcome is Outcome.HIT
    assert not lifecycle.wants_job(world.record(), world.registry.policy, world.now)


def test_auto_starts_no_job_while_a_pod_is_trying(world):
    world.candidate()
    world.now += 300
    world.pod().ask()
    assert not lifecycle.wants_job(world.record(), world.registry.policy, world.now)
