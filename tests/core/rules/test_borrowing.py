"""Who lends kernels to a new key."""

import pytest

from tests.core.world import FACTORS, KEY, new_id
from warmstart.model.messages import AcquireRequest
from warmstart.policy import Mode

CHANGED = FACTORS | {"config.batch": "16"}


def lender(world, factors=CHANGED, cold=False, **caller):
    offer = world.pod(**caller).session.borrow(AcquireRequest(new_id(), factors, cold=cold)).offer
    return offer and offer.key


def test_the_nearest_validated_entry_lends(world):
    world.validated(factors=FACTORS | {"config.model_config.model": "other"})
    world.validated()
    world.candidate(factors=CHANGED | {"config.more": "1"})
    assert lender(world) == KEY


@pytest.mark.parametrize("name", ["build.torch", "hardware.accelerator", "env.TRITON_DEBUG", "place.cache_path"])
def test_nothing_is_lent_to_another_build_gpu_or_compiler_setting(world, name):
    world.validated()
    assert lender(world, CHANGED | {name: "another"}) is None


def test_nothing_is_lent_to_another_namespace_or_a_cold_retry(world):
    world.validated()
    assert (lender(world, namespace="other"), lender(world, cold=True)) == (None, None)


def test_an_entry_with_a_strike_lends_nothing(world):
    world.validated()
    world.strike()
    assert lender(world) is None


@pytest.mark.parametrize("policy", [{"borrow_kernels": False}, {"mode": Mode.OBSERVE}, {"mode": Mode.OFF}])
def test_borrowing_can_be_turned_off(world, policy):
    world.validated()
    world.configure(**policy)
    assert lender(world) is None
