"""Many pods at once, over several replicas of the registry."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.core.world import KEY, TEAM, World
from warmstart.errors import ConflictError, StoreError
from warmstart.reasons import Outcome, Publication

PODS = 100


def at_once(world, action):
    replicas, barrier = [world.replica() for _ in range(4)], Barrier(PODS)

    def run(index):
        barrier.wait()
        return action(world.pod(registry=replicas[index % 4]))

    with ThreadPoolExecutor(PODS) as pool:
        return list(pool.map(run, range(PODS)))


@pytest.mark.parametrize("kind", ["directory", pytest.param("minio", marks=pytest.mark.s3)])
@pytest.mark.thorough
def test_a_hundred_pods_at_once_publish_one_generation_all_try_it_and_lose_no_hit(kind, tmp_path, request):
    server = request.getfixturevalue("minio") if kind == "minio" else None
    world = World(tmp_path, server and server.store(server.new_bucket()))
    assert at_once(world, lambda pod: pod.run().outcome) == [Outcome.MISS] * PODS
    published = at_once(world, lambda pod: pod.publish())
    assert published.count(Publication.PUBLISHED) == 1
    assert len({item.name.split("/")[-2] for item in world.store.items(TEAM.folder("data"))}) == 1

    assert set(at_once(world, lambda pod: pod.run().outcome)) - {Outcome.HIT} == {Outcome.TRIAL}

    record, hits = world.store.get(TEAM.record(KEY), 1 << 20), world.entries()[0].usage.hits
    assert at_once(world, lambda pod: pod.run().outcome) == [Outcome.HIT] * PODS
    assert world.entries()[0].usage.hits == hits + PODS
    assert world.store.get(TEAM.record(KEY), 1 << 20) == record


def test_a_write_whose_answer_was_lost_is_not_applied_twice(world):
    """A client's own retry of such a write is answered as a conflict."""

    def lose(name):
        if "/checks/" not in name:
            raise ConflictError(name)

    world.store.after = lose
    world.validated(), world.pod().run(), world.strike()
    assert [evidence.what for evidence in world.record().evidence] == ["published", "validated", "strike"]
    assert world.entries()[0].usage.hits == 1


def test_a_document_that_never_settles_is_an_error_and_no_hang(world, monkeypatch):
    def conflict(name):
        raise ConflictError(name)

    world.candidate()
    monkeypatch.setattr("warmstart.registry.signed_documents._FIRST_PAUSE_SECONDS", 0)
    world.store.before = conflict
    with pytest.raises(StoreError, match="kept changing"):
        world.pod().ask()
