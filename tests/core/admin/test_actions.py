import pytest

from tests.core import by_hand
from tests.core.world import KEY, TEAM, World
from warmstart.admin import actions
from warmstart.errors import UnsafeStoreError, WarmstartError
from warmstart.model.records import State
from warmstart.policy import Mode
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.registry.signing import Keyring, new_private_key
from warmstart.stores.directory import DirectoryStore


def test_a_quarantine_stops_loading_and_publishing_until_it_is_released(world):
    generation = world.validated()
    by_hand.quarantine(world.registry, TEAM, KEY, "admin", "garbled output")
    pod = world.pod()
    assert (pod.session.prefetch().offers, pod.ask().reason) == ([], Reason.QUARANTINED)
    assert pod.publish(parent=generation) is Publication.BLOCKED
    assert world.record().evidence[-1].detail == "garbled output"
    by_hand.release(world.registry, TEAM, KEY, "admin", discard=False)
    assert world.pod().run().outcome is Outcome.HIT


def test_a_quarantine_ends_an_upload_under_way(world):
    pod = world.pod()
    pod.take_lease()
    by_hand.quarantine(world.registry, TEAM, KEY, "admin", "")
    with pytest.raises(WarmstartError, match="lease"):
        pod.commit(pod.upload())


def test_a_release_may_discard_what_was_there(world):
    world.pod().publish(parent=world.validated())
    by_hand.release(world.registry, TEAM, KEY, "admin", discard=True)
    assert world.state() is State.EMPTY


def test_a_release_gives_an_uncacheable_key_a_whole_cache_again(world):
    for _ in range(3):
        world.candidate(), world.strike()
    assert world.state() is State.UNCACHEABLE
    by_hand.release(world.registry, TEAM, KEY, "admin", discard=False)
    world.candidate()
    assert not world.record().candidate.reduced


def test_a_change_that_may_not_be_made_says_why_and_writes_nothing(world):
    world.validated()
    before = world.objects()
    for registry, key, why in [
        (world.registry, "f" * 64, "has been deleted"),
        (world.replica(mode=Mode.READ_ONLY), KEY, "ReadWrite"),
        (world.replica(Keyring(new_private_key())), KEY, "not a trusted key"),
        (world.registry, "../usage/x", "is not a key"),
    ]:
        with pytest.raises(WarmstartError, match=why):
            by_hand.quarantine(registry, TEAM, key, "admin", "")
    assert world.objects() == before


def test_verify_names_each_damaged_or_untrusted_entry_and_changes_nothing(world):
    for namespace in "abc":
        world.validated(namespace=namespace)
    broken = next(name for name in world.objects() if name.startswith("v1/b/data/"))
    world.store.put(broken, b"junk"), world.store.put(f"v1/c/records/{KEY}", b"junk")
    before = world.objects()
    sound, damaged, untrusted = actions.verify(world.registry, world.entries())
    assert (sound.ok, damaged.ok, untrusted.ok) == (True, False, False)
    assert broken[-64:] in damaged.detail and "--discard" in damaged.remedy
    assert "not a signed document" in untrusted.detail
    assert world.objects() == before


def test_the_catalog_shows_an_entry_and_follows_its_changes(world):
    world.pod().run()
    assert not world.entries()[0].is_listed
    world.candidate()
    assert world.entries()[0].view(world.now).state == "Candidate"
    world.pod().run()
    world.now += 5
    world.pod().run()
    view = world.entries()[0].view(world.now)
    assert (view.state, view.model, view.gpu, view.size, view.hits) == ("Validated", "tiny", "H200", 20, 1)
    assert (view.last_used, view.starts[-1].outcome) == (world.now, Outcome.HIT)


def test_a_store_that_honours_only_if_none_match_is_refused(tmp_path):
    class HalfHearted(DirectoryStore):
        def compare_and_swap(self, name, data, version):
            super().compare_and_swap(name, data, version and self.get(name, 100).version)

    with pytest.raises(UnsafeStoreError, match="ignores If-Match"):
        World(tmp_path, HalfHearted(tmp_path)).pod().publish()


def test_a_store_folder_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "file").touch()
    (finding,) = actions.examine(World(tmp_path / "file").registry, TEAM, links=False)
    assert not finding.ok and f"{tmp_path}/file cannot be used: Not a directory" in finding.detail


@pytest.mark.parametrize("wrong", ["signing", "trusted"])
def test_a_key_in_the_wrong_place_is_refused_and_not_shown(wrong):
    private = new_private_key()
    with pytest.raises(WarmstartError, match=wrong) as caught:
        Keyring(private[30:]) if wrong == "signing" else Keyring(private, [private.decode()])
    assert private.splitlines()[1].decode()[10:] not in str(caught.value)
