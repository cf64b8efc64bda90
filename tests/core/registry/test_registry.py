"""Modes, tenants, signers, explanations and repeated reports."""

import itertools

import msgspec
import pytest
from msgspec.structs import replace

from tests.core import by_hand
from tests.core.world import FACTORS, FILES, KEY, TEAM, new_id
from warmstart.admin import actions
from warmstart.errors import RefusedError, UntrustedError, WarmstartError
from warmstart.model.keys import Difference
from warmstart.model.messages import Commit, Grant, LinkRequest, Mark, PublisherInfo
from warmstart.policy import Mode
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.registry.paths import SLOTS, Scope
from warmstart.registry.signing import Keyring, new_private_key


def at(address):
    return {**FACTORS, "env.POD_IP": f"10.0.0.{address}"}


@pytest.mark.parametrize(
    ("mode", "reason"),
    [(Mode.READ_ONLY, Reason.VALIDATED), (Mode.OBSERVE, Reason.OBSERVE_ONLY), (Mode.OFF, Reason.MODE_OFF)],
)
def test_only_read_write_writes_and_only_reading_modes_load(world, mode, reason):
    generation = world.validated()
    world.configure(mode=mode)
    before, pod = world.objects(), world.pod()
    grant = pod.ask()
    assert (grant.key, grant.reason) == (KEY, reason)
    assert bool(grant.offer) is bool(pod.session.prefetch().offers) is (mode is Mode.READ_ONLY)
    pod.crash(), pod.run()
    assert pod.publish(parent=generation) is Publication.READ_ONLY
    with pytest.raises(RefusedError, match=mode.value):
        pod.session.commit(Commit(KEY, new_id(), PublisherInfo("0" * 64)))
    with pytest.raises(RefusedError, match=mode.value):
        pod.session.link(LinkRequest(KEY, generation, "0" * 64, "PUT" if mode is Mode.READ_ONLY else "GET"))
    assert world.objects() == before


def test_read_only_never_loads_a_candidate(world):
    world.candidate()
    world.configure(mode=Mode.READ_ONLY)
    assert world.pod(is_job=True).ask().reason is Reason.AWAITING_TRIAL


def test_observe_tells_what_a_start_would_have_found(world):
    world.validated()
    world.configure(mode=Mode.OBSERVE)
    assert world.pod().ask().detail == "this key's entry is Validated"


def test_hits_write_nothing_but_their_count(world):
    world.validated()
    world.store.written.clear()
    for _ in range(5):
        world.pod().run()
    assert set(world.store.written) == {TEAM.usage(KEY)}
    assert world.entries()[0].usage.hits == 5


def test_the_prefetch_is_what_this_workload_last_used(world):
    generation = world.validated()
    assert [offer.generation for offer in world.pod().session.prefetch().offers] == [generation]
    assert world.pod(workload="other").session.prefetch().offers == []


def test_any_report_sent_again_later_changes_nothing(world):
    world.validated()
    sent, week = [], 7 * 86400

    def again():
        before = world.objects()
        for pod, report in sent:
            pod.session.report(report)
        assert world.objects() == before

    for group in ("", "0", ""):
        hit, victim = world.pod(), world.pod(group=group)
        sent.append((hit, hit.run()))
        again()
        victim.ask()
        sent += [(victim, victim.crash()), (victim, victim.run())]
        again()
        assert world.strikes() == 1
        world.now += week
    assert world.entries()[0].usage.hits == 3


def test_a_miss_names_the_factors_that_differ_from_the_nearest_entry(world):
    world.validated()
    world.candidate(factors={**FACTORS, "config.batch": "2", "hardware.accelerator": "L4"})
    pod = world.pod(factors={**FACTORS, "config.batch": "16"})
    pod.run()
    assert pod.receipt.differences == [Difference("config.batch", "8", "16")]
    assert f"differs from {KEY[:12]} in batch 8 → 16" in pod.receipt.message


def test_a_key_that_never_repeats_stops_publishing_for_good_and_is_told_why(world):
    results = []
    for address in range(40):
        pod = world.pod(factors=at(address))
        pod.run(), pod.resend()
        results.append(pod.publish())
    assert results == [Publication.PUBLISHED] * 3 + [Publication.KEY_NEVER_REPEATS] * 37
    assert "env.POD_IP" in pod.lease.detail and "ignoreFactors" in pod.lease.detail


def test_a_burst_of_keys_that_never_repeat_does_not_all_upload(world):
    pods = [world.pod(factors=at(address)) for address in range(10)]
    for pod in pods:
        pod.run()
    assert [pod.take_lease().refusal for pod in pods] == [None] + [Publication.KEY_NEVER_REPEATS] * 9


def test_each_new_revision_may_publish_its_new_key(world):
    for revision in range(6):
        world.candidate(factors=at(revision), revision=str(revision))
    assert len(world.entries()) == 6


def test_a_fleet_of_many_gpu_types_publishes_each_once_it_repeats(world):
    for gpu in "ABCDEFABCDEF":
        pod = world.pod(factors={**FACTORS, "hardware.accelerator": gpu})
        pod.run(), pod.publish()
    assert sum(bool(entry.record.live()) for entry in world.entries()) == 6


def test_ignored_factors_are_left_out_of_the_key_and_the_store(world):
    world.configure(ignore_factors=["env.POD_*"])
    world.candidate(factors=at(1))
    assert [world.pod(factors=at(n)).run().outcome for n in (2, 3)] == [Outcome.TRIAL, Outcome.HIT]
    assert world.pod(factors=at(4)).ask().key == KEY
    assert not any(b"10.0.0." in data for data in world.objects().values())


def test_a_pod_can_neither_read_nor_publish_nor_vote_outside_its_namespace(world):
    generation = world.candidate()
    before, build = world.objects(), world.record().candidate.build
    stranger = world.pod(namespace="other")
    assert stranger.session.prefetch().offers == []
    assert stranger.ask().reason is Reason.NO_ENTRY
    assert stranger.session.blobs(KEY, generation).get(build.manifest) is None
    stranger.plan = replace(stranger.plan, tested=Mark(new_id(), KEY, generation, Reason.WARM_CRASH))
    assert stranger.serve().convicts
    assert stranger.publish() is Publication.PUBLISHED
    assert world.pod(namespace="other").run().outcome is Outcome.TRIAL
    assert {name: data for name, data in world.objects().items() if not name.startswith("v1/other/")} == before


@pytest.mark.parametrize("name", ["", "..", "a/b", "A", "a\n", "a" * 64])
def test_a_namespace_cannot_be_a_path(name):
    with pytest.raises(WarmstartError, match="is not a namespace"):
        Scope(name)


def test_only_the_holder_of_the_lease_gets_an_upload_link(world):
    generation = world.candidate()
    with pytest.raises(RefusedError, match="holds no lease"):
        world.pod().session.link(LinkRequest(KEY, generation, "0" * 64, "PUT", 1))


def test_a_second_cluster_uses_the_first_ones_entries_only_if_it_trusts_its_key(world):
    world.validated()
    stranger = world.pod(registry=world.replica(Keyring(new_private_key())))
    assert (stranger.ask().reason, stranger.grant.offer) == (Reason.UNTRUSTED, None)
    assert world.keyring.public in stranger.grant.detail
    friend = world.pod(registry=world.replica(Keyring(new_private_key(), [world.keyring.public + "\n"])))
    assert friend.run().outcome is Outcome.HIT
    assert friend.load() == FILES


def test_a_signing_key_rotates_with_no_cold_start(world):
    world.validated()
    world.pod(namespace="other", registry=world.replica(Keyring(new_private_key()))).publish()
    old, new = world.keyring, new_private_key()
    world.keyring = Keyring(new, [old.public])
    world.configure()
    assert world.pod().run().outcome is Outcome.HIT
    assert [actions.resign(world.registry, world.registry.catalog.scopes()) for _ in range(2)] == [2, 0]
    world.keyring = Keyring(new)
    world.configure()
    assert world.pod().run().outcome is Outcome.HIT
    assert world.pod(namespace="other").ask().reason is Reason.UNTRUSTED
    assert world.pod(registry=world.replica(old)).ask().reason is Reason.UNTRUSTED


def test_a_lost_signing_key_costs_cold_starts_only(world):
    world.validated()
    world.keyring = Keyring(new_private_key())
    world.configure()
    world.validated()
    assert world.pod().run().outcome is Outcome.HIT


def test_a_newer_releases_record_is_listed_and_never_replaced(world):
    newer = world.keyring.seal(TEAM.record(KEY), b'{"held":"until noon"}')
    world.store.put(TEAM.record(KEY), newer)
    assert world.pod().run().reason is Reason.NEWER_FORMAT
    world.validated()
    with pytest.raises(WarmstartError, match="upgrade"):
        by_hand.quarantine(world.registry, TEAM, KEY, "admin", "")
    assert world.objects()[TEAM.record(KEY)] == newer
    assert [entry.key for entry in world.entries() if "upgrade" in entry.view(world.now).problem] == [KEY]


def test_a_reason_is_stored_as_it_was_reported_even_if_this_release_does_not_know_it(world):
    reasons = [Reason.OWN_CACHE, Reason.EARLY_FAILURE, Reason("borrowed-kernels")]
    for reason in reasons:
        pod = world.pod()
        pod.ask(), pod.tell(Outcome.MISS, reason)
    starts = world.entries()[0].usage.starts
    assert [start.reason for start in starts] == reasons and "`borrowed-kernels`" in starts[-1].message


@pytest.mark.parametrize("value", ["", "Two words", "x" * 64, "line\n", 7])
def test_what_no_release_could_call_a_reason_is_rejected(value):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"key": "", "reason": value}, Grant)


def test_an_entry_beside_another_signers_outlives_a_rotation(world):
    world.validated(registry=world.replica(Keyring(new_private_key())))
    generation, new = world.validated(), new_private_key()
    actions.resign(world.replica(Keyring(new, [world.keyring.public])), [TEAM])
    assert world.pod(registry=world.replica(Keyring(new))).run().generation == generation


def test_once_every_slot_is_taken_a_start_is_cold_and_nothing_is_replaced(world):
    for _ in range(SLOTS):
        world.pod(registry=world.replica(Keyring(new_private_key()))).publish()
    before, pod = world.objects(), world.pod()
    assert pod.run().reason is Reason.UNTRUSTED
    with pytest.raises(UntrustedError, match="not a trusted key"):
        pod.publish()
    assert before.items() <= world.objects().items()


@pytest.mark.parametrize("garbled", range(8))
def test_one_garbled_reply_neither_lifts_nor_bypasses_a_quarantine(world, monkeypatch, garbled):
    world.validated()
    by_hand.quarantine(world.registry, TEAM, KEY, "admin", "")
    reads, get, before = itertools.count(-garbled), world.store.get, world.objects()[TEAM.record(KEY)]

    def garble(name, most):
        found = get(name, most)
        is_due = name == TEAM.record(KEY) and not next(reads)
        return found._replace(data=found.data.replace(b"factors", b"factorz")) if is_due else found

    monkeypatch.setattr(world.store, "get", garble)
    for pod in (world.pod(), world.pod()):
        assert (pod.run().reason, pod.publish()) == (Reason.QUARANTINED, Publication.BLOCKED)
    assert next(reads) > 0 and world.objects()[TEAM.record(KEY)] == before


def test_the_wide_probe_is_left_out_for_a_week_after_a_cold_start_failed_on_it(world):
    pod = world.pod()
    assert not pod.ask().probe_has_failed
    pod.factors = {**FACTORS, "lazy_code.sampler": "1"}
    pod.tell(Outcome.FAILED, Reason.PROBE_FAILURE)
    assert world.pod().ask().probe_has_failed
    world.now += 7 * 86400
    assert not world.pod().ask().probe_has_failed


def test_only_the_latest_failures_keep_their_traces(world):
    for number in range(7):
        pod = world.pod()
        pod.ask(), pod.crash(f"Error{number}")
    assert [start.trace for start in world.entries()[0].usage.starts] == ["", "", *(f"Error{n}" for n in range(2, 7))]
