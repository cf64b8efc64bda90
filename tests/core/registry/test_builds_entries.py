"""The entry that all engines with the same builds share."""

import pytest

from tests.core.world import TEAM, new_id
from warmstart.model.messages import AcquireRequest, Damage, LeaseRequest
from warmstart.policy import Mode
from warmstart.reasons import Publication

BUILDS = {"build.id": "b" * 64, "build.warmstart": "2"}


@pytest.mark.parametrize(
    ("is_damaged", "mode"), [(True, Mode.READ_WRITE), (False, Mode.READ_WRITE), (True, Mode.READ_ONLY)]
)
def test_reported_damage_discards_the_generation_once_it_is_confirmed(world, is_damaged, mode):
    offer = world.bytecode(BUILDS)
    if is_damaged:
        world.store.put(TEAM.for_builds().generation(offer.key, offer.generation) + offer.build.manifest, b"junk")
    world.configure(mode=mode)
    session = world.pod().session.for_builds()
    session.damaged(Damage(offer.key, offer.generation, offer.build.manifest))
    is_gone = session.acquire(AcquireRequest(new_id(), BUILDS)).offer is None
    assert is_gone is (is_damaged and mode is Mode.READ_WRITE)
    if is_gone:
        assert world.bytecode(BUILDS).generation != offer.generation


def test_an_agent_of_the_previous_release_publishes_no_bytecode(world):
    lease = world.pod().session.for_builds().lease(LeaseRequest(new_id(), {"build.id": "b" * 64}))
    assert (lease.refusal, world.root.exists()) == (Publication.BLOCKED, False)
