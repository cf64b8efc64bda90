"""What engines load after their key is measured, and how later starts learn of it."""

import pytest

from tests.core import by_hand
from tests.core.world import FACTORS, KEY, TEAM
from warmstart.admin import actions, retention
from warmstart.model import keys
from warmstart.model.messages import MAX_INPUTS, InputsRequest
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.registry.signing import Keyring, new_private_key
from warmstart.rules.blame import DAY

LOADED = {**FACTORS, "lazy_code.triton": "3"}


def inputs(world, factors=FACTORS, **options):
    return world.pod(**options).session.inputs(InputsRequest(factors)).inputs


def test_a_key_that_grows_in_its_cold_start_goes_miss_trial_hit(world):
    pod = world.pod()
    assert (inputs(world), pod.ask().key) == ([], KEY)
    pod.factors = LOADED
    pod.serve(), pod.publish(inputs=["triton", "/src/kernel.h"])
    assert (inputs(world), inputs(world, {**FACTORS, "config.batch": "1"})) == (["triton", "/src/kernel.h"], [])
    reply = world.pod().session.prefetch()
    assert ([offer.key for offer in reply.offers], reply.inputs) == ([keys.key_of(LOADED)], ["triton"])
    assert [world.pod(factors=LOADED).run().outcome for _ in range(2)] == [Outcome.TRIAL, Outcome.HIT]


def test_only_a_lease_that_is_given_or_finds_the_entry_adds_to_the_list(world):
    first = world.pod()
    first.take_lease(inputs=["given"])
    assert world.pod().publish(inputs=["held"]) is Publication.LEASE_HELD
    first.commit(first.upload())
    assert world.pod().publish(inputs=["exists", "given"]) is Publication.EXISTS
    by_hand.quarantine(world.registry, TEAM, KEY, "admin", "")
    assert world.pod().publish(inputs=["blocked"]) is Publication.BLOCKED
    assert (inputs(world), first.session.prefetch().inputs) == (["given", "exists"], ["exists", "given"])


def test_a_start_reads_one_document_for_each_scope_and_lists_nothing(world, monkeypatch):
    world.configure(ignore_factors=["env.POD_IP"])
    world.pod(factors={**FACTORS, "env.POD_IP": "1"}).publish(inputs=["ours", "both"])
    world.pod(namespace="staging").publish(inputs=["both", "theirs"])
    reads, get = [], world.store.get
    monkeypatch.setattr(world.store, "get", lambda name, most: reads.append(name) or get(name, most))
    monkeypatch.setattr(world.store, "items", None)
    session = world.pod(reads=["staging"]).session
    reply = session.inputs(InputsRequest({**FACTORS, "env.POD_IP": "2"}))
    assert (reply.inputs, reply.ignored, len(reads)) == (["ours", "both", "theirs"], ["env.POD_IP"], 2)
    assert session.prefetch().inputs == ["ours", "both", "theirs"]


def test_the_list_keeps_its_first_names_and_the_hints_their_newest(world):
    names = [f"m{number}" for number in range(MAX_INPUTS + 10)]
    world.pod().publish(inputs=names[:MAX_INPUTS]), world.pod().publish(inputs=names[MAX_INPUTS:])
    assert (inputs(world), world.pod().session.prefetch().inputs) == (names[:MAX_INPUTS], names[-1500:])


def test_signers_that_do_not_trust_each_other_each_keep_a_list_and_it_outlives_a_rotation(world):
    stranger, new = world.replica(Keyring(new_private_key())), new_private_key()
    world.pod(registry=stranger).publish(inputs=["theirs"]), world.pod().publish(inputs=["ours"])
    actions.resign(world.replica(Keyring(new, [world.keyring.public])), [TEAM])
    assert [inputs(world, registry=each) for each in (stranger, world.replica(Keyring(new)))] == [["theirs"], ["ours"]]


def test_gc_keeps_a_list_for_as_long_as_a_record_needs_it(world):
    other = {**FACTORS, "config.batch": "1"}
    world.pod(factors=LOADED).publish(inputs=["triton"]), world.pod(factors=other).publish(inputs=["other"])
    by_hand.pin(world.registry, TEAM, keys.key_of(LOADED), pinned=True)
    for _ in range(5):
        world.now += 31 * DAY
        retention.collect(world.registry, [TEAM], dry_run=False)
    assert (inputs(world), inputs(world, other)) == (["triton"], [])
    assert world.pod().session.prefetch().inputs == ["triton", "other"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_cold_retry_that_loads_more_still_convicts_and_ends_the_cold_starts(world, is_replaced):
    world.candidate()
    pod = world.pod(is_replaced=is_replaced)
    pod.ask(), pod.crash()
    retry = world.pod(is_replaced=is_replaced) if is_replaced else pod
    assert retry.ask().reason is Reason.COLD_RETRY
    retry.factors = LOADED
    retry.serve()
    assert world.pod(is_replaced=is_replaced).ask().reason is Reason.QUARANTINED
