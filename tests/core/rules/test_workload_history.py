"""Which keys are taken for ones that never repeat."""

from tests.core.world import FACTORS, new_id
from warmstart.reasons import Publication


def start_and_publish(world, factors, **caller):
    pod = world.pod(factors={**FACTORS, **factors}, **caller)
    pod.run()
    return pod.publish()


def test_any_number_of_keys_in_turn_is_published_by_the_second_round(world):
    for number in [*range(40)] * 2:
        start_and_publish(world, {"config.batch": str(number)})
    assert sum(bool(entry.record.live()) for entry in world.entries()) == 40


def test_the_pods_of_one_server_count_as_one_start(world):
    results = [start_and_publish(world, {"place.first_rank": str(rank)}) for rank in range(8)]
    assert results == [Publication.PUBLISHED] * 8


def test_a_job_between_starts_does_not_hide_a_key_that_never_repeats(world):
    results = []
    for _ in range(5):
        results.append(start_and_publish(world, {"env.POD": new_id()}, revision="1"))
        world.pod(factors={**FACTORS, "env.POD": new_id()}, revision=new_id(), is_job=True).run()
    assert results == [Publication.PUBLISHED] * 3 + [Publication.KEY_NEVER_REPEATS] * 2


def test_a_new_replica_of_a_stateful_set_prefetches_what_the_first_one_uses(world):
    generation = world.validated(member="0")
    assert [offer.generation for offer in world.pod(member="5").session.prefetch().offers] == [generation]
