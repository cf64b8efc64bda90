"""Pinning and deleting entries, a full store, and a store whose signing key was lost."""

import pytest

from tests.core import by_hand
from tests.core.world import FACTORS, KEY, TEAM, World
from warmstart.admin import actions, retention
from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.model.records import State
from warmstart.policy import Retention
from warmstart.reasons import Publication, Reason
from warmstart.registry.signing import Keyring, new_private_key
from warmstart.rules.blame import DAY

OTHER = {**FACTORS, "config.batch": "16"}


@pytest.fixture
def world(tmp_path):
    found = World(tmp_path)
    found.validated()
    return found


def collect(world):
    return [(each.key, each.action) for each in retention.collect(world.registry, [TEAM], dry_run=False) if each.key]


def test_a_pinned_entry_outlasts_its_age_until_it_is_unpinned(world):
    by_hand.pin(world.registry, TEAM, KEY, pinned=True)
    world.now += 400 * DAY
    assert (collect(world), world.state()) == ([], State.VALIDATED)
    with pytest.raises(WarmstartError, match="unpin"):
        actions.delete(world.registry, TEAM, KEY)
    by_hand.pin(world.registry, TEAM, KEY, pinned=False)
    assert collect(world) == [(KEY, "expire")]


def test_a_pinned_entry_counts_against_the_size_and_a_newer_one_goes(world):
    by_hand.pin(world.registry, TEAM, KEY, pinned=True)
    world.now += 1
    world.validated(factors=OTHER)
    world.configure(retention=Retention(max_bytes=max(entry.stored for entry in world.entries()) + 20))
    [(key, action)] = collect(world)
    assert (key != KEY, action, world.state()) == (True, "expire", State.VALIDATED)


def test_deleting_leaves_nothing_of_one_entry_and_all_of_another(world):
    world.validated(factors=OTHER)
    kept = {name for name in world.objects() if KEY not in name}
    actions.delete(world.registry, TEAM, KEY)
    assert set(world.objects()) == kept
    assert world.pod().ask().reason is Reason.NO_ENTRY
    world.validated()


def test_a_full_store_takes_no_new_cache_and_still_serves(world):
    world.configure(retention=Retention(full_bytes=100))
    lease = world.pod(factors=OTHER).take_lease()
    assert (lease.refusal, "retention.fullBytes" in lease.detail) == (Publication.BLOCKED, True)
    assert world.pod().ask().offer
    world.configure(retention=Retention(full_bytes=1 << 20))
    world.candidate(factors=OTHER)


def test_doctor_fails_once_no_entry_is_trusted(world):
    assert actions.examine_trust(world.registry, [TEAM]).ok
    found = actions.examine_trust(world.replica(Keyring(new_private_key())), [TEAM])
    assert (found.ok, "not a trusted key" in found.detail) == (False, True)


@pytest.mark.parametrize("change", ["pin", "quarantine"])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_pin_or_quarantine_that_races_with_a_delete_wins_or_is_refused(world, change, moment):
    other, refused = world.replica(), []

    def interfere(name):
        if name == TEAM.record(KEY):
            setattr(world.store, moment, lambda name: None)
            try:
                by_hand.pin(other, TEAM, KEY, pinned=True) if change == "pin" else by_hand.quarantine(
                    other, TEAM, KEY, "me", ""
                )
            except WarmstartError:
                refused.append(change)

    setattr(world.store, moment, interfere)
    try:
        actions.delete(world.registry, TEAM, KEY)
    except WarmstartError:
        refused.append("delete")
    record = world.record()
    assert refused == ["delete" if moment == "before" else change]
    assert bool(record.validated and (record.pinned or record.held)) is (moment == "before")


def test_a_pin_that_races_with_expiry_wins(world):
    def pin(name):
        if name == TEAM.record(KEY):
            world.store.before = lambda name: None
            by_hand.pin(world.replica(), TEAM, KEY, pinned=True)

    world.now += 31 * DAY
    world.store.before = pin
    assert (collect(world), world.state()) == ([], State.VALIDATED)


def test_another_signers_entry_is_deleted_on_request_and_a_pinned_one_only_by_force(world):
    world.validated(factors=OTHER)
    by_hand.pin(world.registry, TEAM, KEY, pinned=True)
    world.store.put(notes := TEAM.data(KEY) + "notes.txt", b"mine")
    stranger = world.replica(Keyring(new_private_key()))
    actions.delete(stranger, TEAM, keys.key_of(OTHER))
    with pytest.raises(WarmstartError, match="--force"):
        actions.delete(stranger, TEAM, KEY)
    assert [(entry.key, bool(entry.record.validated)) for entry in world.entries()] == [(KEY, True)]
    actions.delete(stranger, TEAM, KEY, force=True)
    assert [name for name in world.objects() if KEY in name] == [notes]
