"""Servers whose pods are all deleted and made anew when one fails, as under LeaderWorkerSet."""

import pytest

from tests.core.world import FACTORS, TEAM
from warmstart.model import keys
from warmstart.model.messages import AcquireRequest
from warmstart.model.records import State
from warmstart.model.reports import Excuse
from warmstart.policy import Limits, Mode
from warmstart.reasons import Outcome, Reason

RANKS = [{**FACTORS, "place.rank": rank} for rank in "01"]


def asked(world, group="0", **options):
    pods = [world.pod(factors=RANKS[rank], member=str(rank), group=group, **options) for rank in (0, 1)]
    for pod in pods:
        pod.ask()
    return pods


def warm(pods):
    return [pod.grant.offer is not None for pod in pods]


def serve(pods):
    for pod in pods:
        pod.serve()


def strikes(world):
    return [world.strikes(keys.key_of(factors)) for factors in RANKS]


@pytest.fixture
def proven(world):
    for rank, factors in enumerate(RANKS):
        world.validated(factors=factors, member=str(rank))
    return world


def test_a_group_that_has_answered_starts_warm_again(proven):
    serve(asked(proven))
    assert warm(asked(proven)) == [True, True]


def test_a_start_that_never_reports_leaves_a_mark_for_its_own_group_alone(proven):
    asked(proven)
    assert warm(asked(proven, group="1")) == [True, True]
    retry = asked(proven)
    assert [pod.grant.reason for pod in retry] == [Reason.COLD_RETRY] * 2
    serve(retry)
    assert strikes(proven) == [1, 1]
    assert warm(asked(proven)) == [True, True]


def test_a_start_that_asks_twice_does_not_find_its_own_mark(proven):
    leader, _ = asked(proven)
    assert leader.session.acquire(AcquireRequest(leader.start, leader.factors)).offer


@pytest.mark.parametrize("peer", ["vanishes", "is interrupted", "was up", "comes up late"])
def test_one_pods_failure_sends_the_whole_group_cold_and_tests_every_cache(proven, peer):
    leader, worker = asked(proven)
    if peer == "was up":
        worker.serve()
    leader.crash()
    if peer == "is interrupted":
        worker.tell(Outcome.SKIPPED, Reason.INTERRUPTED)
    if peer == "comes up late":
        worker.serve()
    retry = asked(proven)
    assert warm(retry) == [False, False]
    serve(retry)
    assert strikes(proven) == [1, 1]


def test_a_cache_that_fails_a_cold_peer_is_quarantined(world):
    world.candidate(factors=RANKS[1], member="1")
    leader, worker = pods = asked(world)
    assert warm(pods) == [False, True]
    leader.crash(), worker.tell(Outcome.SKIPPED, Reason.INTERRUPTED)
    serve(asked(world))
    assert world.record(keys.key_of(RANKS[1])).quarantines == 1


@pytest.mark.parametrize("failing", [0, 1])
def test_a_group_that_fails_cold_too_blames_no_cache_and_may_start_warm_again(proven, failing):
    asked(proven)[0].crash()
    asked(proven)[failing].crash()
    mended = asked(proven)
    serve(mended)
    assert (warm(mended), strikes(proven)) == ([True, True], [0, 0])


def test_a_cold_retry_that_is_stopped_settles_nothing(proven):
    asked(proven)[0].crash()
    asked(proven)[0].end(stopping=True)
    serve(asked(proven))
    assert strikes(proven) == [1, 1]


def test_rolling_back_a_broken_revision_blames_no_cache(proven):
    for group in "01":
        asked(proven, group, revision="broken")[0].crash()
    for group in "01":
        serve(asked(proven, group, revision="good"))
    assert strikes(proven) == [0, 0]


@pytest.mark.parametrize("peer", ["vanishes", "crashes first", "crashes next"])
def test_an_out_of_memory_kill_blames_no_cache_in_the_group(proven, peer):
    leader, worker = asked(proven)
    if peer == "crashes first":
        worker.crash()
    leader.end(out_of_memory=True)
    if peer == "crashes next":
        worker.crash()
    serve(asked(proven))
    assert strikes(proven) == [0, 0]


def test_a_failure_that_is_reported_after_the_group_has_healed_changes_nothing(proven):
    leader, _ = asked(proven)
    serve(asked(proven))
    leader.crash()
    assert warm(asked(proven)) == [True, True]


def test_a_group_does_not_crash_loop_on_a_store_that_may_not_be_written(proven):
    proven.configure(mode=Mode.READ_ONLY)
    before, proven.registry.recent_failures = proven.objects(), set()
    asked(proven)[0].crash()
    assert warm(asked(proven)) == [False, False]
    assert warm(asked(proven, group="1")) == [True, True]
    assert warm(asked(proven, revision="next")) == [True, True]
    assert proven.objects() == before


def independent(world, count, **options):
    pods = [world.pod(is_replaced=True, **options) for _ in range(count)]
    for pod in pods:
        pod.ask()
    return pods


def test_independent_pods_start_warm_side_by_side_until_one_reports_a_failure(world):
    world.validated()
    failing, healthy, slow = pods = independent(world, 3)
    assert warm(pods) == [True] * 3
    failing.crash(), healthy.serve(), slow.tell(Outcome.MISS, Reason.DEADLINE)
    retries = independent(world, 2)
    assert warm(retries) == [False] * 2
    serve(retries)
    assert world.strikes() == 1
    assert warm(independent(world, 1)) == [True]


def test_a_failure_during_another_pods_cold_retry_gets_its_own(world):
    world.validated()
    first, second = independent(world, 2)
    first.crash()
    retry = independent(world, 1)
    second.crash()
    serve(retry), serve(independent(world, 1))
    assert world.state() is State.QUARANTINED


@pytest.mark.parametrize("cause", ["fails cold too", "a broken revision"])
def test_independent_pods_blame_no_cache_for_a_fault_of_their_own(world, cause):
    world.validated()
    independent(world, 1, revision="broken" if cause == "a broken revision" else "")[0].crash()
    if cause == "fails cold too":
        independent(world, 1)[0].crash()
    mended = independent(world, 1)
    serve(mended)
    assert (warm(mended), world.strikes()) == ([True], 0)


SPANNING = [{**FACTORS, "place.spans_pods": "true", "place.first_rank": rank} for rank in "01"]


def server(world, kind):
    """A leader and its headless worker, which have asked for their caches."""
    callers = [{"group": "0", "member": rank} if kind == "LeaderWorkerSet" else {} for rank in "01"]
    pods = [world.pod(factors=f, workload=f"{kind}/llm", **caller) for f, caller in zip(SPANNING, callers, strict=True)]
    for pod in pods:
        pod.ask()
    return pods


def states(world):
    return [world.state(keys.key_of(factors)) for factors in SPANNING]


def publish_all(world, kind):
    for pod in server(world, kind):
        pod.serve(), pod.publish()


@pytest.mark.parametrize("kind", ["LeaderWorkerSet", "StatefulSet", "RayCluster"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_headless_pod_s_trial_passes_once_its_leader_has_answered(world, kind, first):
    publish_all(world, kind)
    pods = server(world, kind)
    pods[first].serve()
    assert states(world)[1] is State.CANDIDATE
    pods[1 - first].serve()
    assert states(world) == [State.VALIDATED] * 2


def test_a_wrong_answer_costs_the_headless_pod_s_candidate_and_not_the_leader_s_validated_cache(world):
    publish_all(world, "LeaderWorkerSet")
    serve(server(world, "LeaderWorkerSet"))
    leader_key, worker_key = map(keys.key_of, SPANNING)
    proven = world.record(worker_key).validated.id
    for _ in range(3):
        assert world.pod(factors=SPANNING[1]).publish(parent=proven) == "published"
        leader, worker = server(world, "LeaderWorkerSet")
        worker.serve(), leader.tell(Outcome.FAILED, Reason.WRONG_ANSWER)
        serve(reversed(server(world, "LeaderWorkerSet")))
        assert [each.id for each in world.record(worker_key).live()] == [proven]
    assert [each.what for each in world.record(leader_key).evidence] == ["published", "validated"]


def test_a_cold_leader_s_bad_answer_ends_the_server_once_and_counts_against_its_warm_peer(world):
    world.candidate(factors=SPANNING[1])
    leader, worker = server(world, "LeaderWorkerSet")
    worker.serve(), leader.tell(Outcome.MISS, Reason.NO_ENTRY, bad_answer=True)
    assert leader.receipt.end_engine
    leader.resend()
    assert leader.receipt.end_engine, "the first reply may have been lost"
    serve(server(world, "LeaderWorkerSet"))
    assert states(world)[1] is State.QUARANTINED


def test_a_headless_pod_s_cold_retry_convicts_nothing_if_its_leader_fails_cold_too(world):
    publish_all(world, "LeaderWorkerSet")
    server(world, "LeaderWorkerSet")[0].crash()
    leader, worker = server(world, "LeaderWorkerSet")
    worker.serve(), leader.tell(Outcome.MISS, Reason.COLD_RETRY, bad_answer=True)
    assert not leader.receipt.end_engine
    leader.resend()
    assert not leader.receipt.end_engine
    assert (states(world), warm(server(world, "LeaderWorkerSet"))) == ([State.CANDIDATE] * 2, [True, True])


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (1, 2, 0, 3), (0, 3, 2, 1)])
@pytest.mark.parametrize("other", ["llm", "another"])
def test_of_two_servers_with_one_slot_one_gets_a_whole_trial_and_the_other_none(world, order, other):
    publish_all(world, "LeaderWorkerSet")
    world.configure(limits=Limits(max_trials=1))

    def new_server(name, group):
        return [world.pod(factors=f, workload=name, group=group, member=str(rank)) for rank, f in enumerate(SPANNING)]

    pods = [*new_server("llm", "0"), *new_server(other, "1")]
    for number in order:
        pods[number].ask()
    assert warm(pods) == [True, True, False, False]
    serve(pods)
    assert states(world) == [State.VALIDATED] * 2
    for factors in SPANNING:  # The slot is free again for the next Candidates.
        world.pod(factors=factors).publish(parent=world.record(keys.key_of(factors)).validated.id)
    assert [pod.ask().offer.validated for pod in new_server("llm", "2")] == [False, False]


def test_a_failure_withholds_the_candidates_of_all_of_the_servers_pods(world):
    publish_all(world, "LeaderWorkerSet")
    server(world, "LeaderWorkerSet")[0].crash()
    assert warm(server(world, "StatefulSet")) == [False, False]


def answer(pods):
    pods[1].answer(is_headless=True), pods[0].answer()


def finish(pods):
    answer(pods)
    for pod in pods:
        pod.go_on()


def publish_answers(world, kind):
    finish(pods := server(world, kind))
    for pod in pods:
        pod.publish(references=[pod.last.reference] if pod.last.reference else [])


@pytest.mark.parametrize("state", [State.CANDIDATE, State.VALIDATED])
@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_cold_leader_is_compared_with_the_server_that_built_its_peer_s_cache(world, state, is_wrong):
    publish_answers(world, "LeaderWorkerSet")
    if state is State.VALIDATED:
        finish(server(world, "LeaderWorkerSet"))
    world.store.delete(TEAM.record(keys.key_of(SPANNING[0])))
    leader, worker = pods = server(world, "LeaderWorkerSet")
    assert warm(pods) == [False, True]
    worker.answer(is_headless=True), leader.answer(-5.0 if is_wrong else -1.0)
    assert (leader.receipt.end_engine, states(world)[1]) == (is_wrong, state if is_wrong else State.VALIDATED)
    finish(again := server(world, "LeaderWorkerSet"))
    assert (warm(again)[1], blamed(world)) == (not is_wrong, [0, is_wrong])


def test_a_leader_s_new_candidate_does_not_shield_a_peer_s_wrong_cache(world):
    publish_answers(world, "LeaderWorkerSet"), finish(server(world, "LeaderWorkerSet"))
    world.store.delete(TEAM.record(keys.key_of(SPANNING[0])))
    for _ in range(2):
        leader, worker = server(world, "LeaderWorkerSet")
        worker.answer(is_headless=True), leader.answer(-5.0)
        finish(retry := server(world, "LeaderWorkerSet"))
        retry[0].publish(references=[retry[0].last.reference])
    assert states(world)[1] is State.QUARANTINED


def test_a_peer_s_candidate_that_crashes_costs_no_validated_cache_its_second_strike(world):
    publish_answers(world, "LeaderWorkerSet"), finish(server(world, "LeaderWorkerSet"))
    server(world, "LeaderWorkerSet")[0].end(), finish(server(world, "LeaderWorkerSet"))
    world.pod(factors=SPANNING[1]).publish(parent=world.record(keys.key_of(SPANNING[1])).validated.id)
    server(world, "LeaderWorkerSet")[1].end(), finish(server(world, "LeaderWorkerSet"))
    assert (blamed(world), states(world)[0]) == ([1, 2], State.VALIDATED)


def test_a_server_on_other_hardware_that_answers_otherwise_ends_no_cold_leader(world):
    publish_answers(world, "LeaderWorkerSet"), finish(server(world, "LeaderWorkerSet"))
    other = world.pod(factors={**SPANNING[0], "hardware.accelerator": "B200"}, workload="other", group="0", member="0")
    other.ask(), other.answer(-5.0)
    world.store.delete(TEAM.record(keys.key_of(SPANNING[0])))
    finish(pods := server(world, "LeaderWorkerSet"))
    assert (warm(pods), pods[0].receipt.end_engine) == ([False, True], False)


def test_with_no_answers_to_compare_a_peer_s_candidate_serves_no_client_and_gets_no_strike(world):
    world.candidate(factors=SPANNING[1])
    for is_ended in (True, False, False):
        finish(pods := server(world, "LeaderWorkerSet"))
        assert pods[0].receipt.end_engine is is_ended
    assert (states(world)[1], blamed(world)) == (State.VALIDATED, [0, 0])


def blamed(world):
    records = [world.record(keys.key_of(factors)) for factors in SPANNING]
    return [sum(each.what == "strike" for each in record.evidence) for record in records]


@pytest.mark.parametrize("when", ["before the crash", "after the crash", "after the answer"])
def test_a_server_that_crashes_for_lack_of_an_evicted_pod_blames_no_cache(world, when):
    publish_answers(world, "LeaderWorkerSet")
    leader, worker = pods = server(world, "LeaderWorkerSet")
    if when == "after the answer":
        answer(pods), worker.leave(Excuse.DELETED), leader.go_on(alive=False, fault="x")
    elif when == "before the crash":
        worker.leave(Excuse.DELETED), leader.end()
    else:
        leader.end(), worker.leave()
    finish(server(world, "LeaderWorkerSet"))
    assert (blamed(world), warm(server(world, "LeaderWorkerSet"))) == ([0, 0], [True, True])


def test_deleting_the_peers_of_a_pod_that_has_crashed_excuses_nothing(world):
    publish_answers(world, "LeaderWorkerSet")
    leader, worker = server(world, "LeaderWorkerSet")
    leader.end(), worker.leave(Excuse.DELETED)
    finish(server(world, "LeaderWorkerSet"))
    assert blamed(world) == [1, 1]


def test_evicting_a_cold_leader_blames_no_cache_of_its_worker(world):
    world.candidate(factors=SPANNING[1])
    leader, worker = server(world, "LeaderWorkerSet")
    worker.answer(is_headless=True), leader.leave()
    finish(server(world, "LeaderWorkerSet"))
    assert blamed(world) == [0, 0]


@pytest.mark.parametrize("kind", ["StatefulSet", "RayCluster"])
def test_two_servers_of_one_workload_do_not_take_each_other_for_failed_starts(world, kind):
    publish_answers(world, kind), finish(server(world, kind))
    for _ in range(3):
        first, second = server(world, kind), server(world, kind)
        finish(first), finish(second)
        assert (warm([*first, *second]), blamed(world)) == ([True] * 4, [0, 0])


def test_a_crash_counts_though_a_peer_that_still_loaded_its_weights_reported_first(world):
    publish_answers(world, "LeaderWorkerSet"), finish(server(world, "LeaderWorkerSet"))
    leader, worker = server(world, "LeaderWorkerSet")
    leader.end(leader.seen(warming=[])), worker.end()
    finish(server(world, "LeaderWorkerSet"))
    assert blamed(world)[1] == 1


def lone_worker(world, kind):
    caller = {"group": "0", "member": "1"} if kind == "LeaderWorkerSet" else {}
    worker = world.pod(factors=SPANNING[1], workload=f"{kind}/llm", **caller)
    worker.ask()
    return worker


def test_a_worker_whose_leader_does_not_ask_stays_warm_and_heals_alone(world):
    publish_answers(world, "LeaderWorkerSet"), finish(server(world, "LeaderWorkerSet"))
    reasons = []
    for crashes in (False, False, True, False, False):
        worker = lone_worker(world, "LeaderWorkerSet")
        worker.end() if crashes else worker.answer(is_headless=True)
        reasons.append(worker.grant.reason)
    assert reasons == [*["validated"] * 3, "cold-retry", "validated"]


def test_the_crash_of_a_worker_that_restarted_alone_is_not_held_against_its_leader_s_old_trial(world):
    publish_answers(world, "StatefulSet"), finish(server(world, "StatefulSet"))
    lone_worker(world, "StatefulSet").end()
    finish(server(world, "StatefulSet"))
    assert (states(world), blamed(world)) == ([State.VALIDATED] * 2, [0, 1])


@pytest.mark.parametrize("first", [0, 1])
def test_a_pod_avoids_its_own_generation_whichever_pod_reported_the_failure(world, first):
    publish_answers(world, "StatefulSet"), finish(server(world, "StatefulSet"))
    pods = server(world, "StatefulSet")
    pods[first].end(), pods[1 - first].end()
    for pod in pods:
        pod.ask()
    finish(pods)
    assert pods[0].ask().offer is None


def test_one_stopped_start_does_not_keep_a_pod_from_its_cache_but_two_do(world):
    world.validated(), world.configure(mode=Mode.READ_ONLY)
    pod, offers = world.pod(), []
    pod.ask()
    for _ in range(2):
        pod.end(stopping=True), pod.run()
        offers.append(pod.ask().offer is not None)
    assert offers == [True, False]
