"""`export` and `import`, between folders."""

import json
import random
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.core import by_hand
from tests.core.world import FACTORS, FILES, KEY, TEAM, World
from warmstart.model import keys
from warmstart.model.messages import InputsRequest
from warmstart.model.records import State
from warmstart.registry.signing import Keyring, new_private_key
from warmstart_cli.targets import local

HELD = {**FACTORS, "config.batch": "16"}
HELD_KEY = keys.key_of(HELD)


@pytest.fixture
def exported(world, warmstart):
    pod = world.pod()
    pod.run(), pod.publish(inputs=["triton"]), world.pod().run(), world.pod().run()
    world.validated(factors=HELD), world.bytecode({"build.warmstart": "2"})
    by_hand.pin(world.registry, TEAM, KEY, pinned=True), by_hand.quarantine(world.registry, TEAM, HELD_KEY, "me", "bad")
    assert "Wrote 3 entries" in warmstart("export", "-o", "backup").stdout
    return Path("backup")


def destination(tmp_path):
    found = World(tmp_path / "new")
    found.keyring = local.keyring()
    found.configure()
    return found


def results(warmstart, *arguments):
    return {
        e["key"]: e["result"]
        for e in json.loads(warmstart("import", "backup", "--store", "new", "--json", *arguments).stdout)
    }


def test_a_backup_comes_back_as_it_was_and_a_second_import_changes_nothing(warmstart, world, exported, tmp_path):
    assert sorted(results(warmstart).values()) == ["Quarantined", "Validated", "Validated"]
    new = destination(tmp_path)
    assert [new.record(key) for key in (KEY, HELD_KEY)] == [world.record(key) for key in (KEY, HELD_KEY)]
    before = new.objects()
    assert all(each.startswith("kept") for each in results(warmstart).values())
    assert new.objects() == before
    pod = new.pod()
    assert (pod.ask().reason, pod.load()) == ("validated", FILES)
    assert pod.session.inputs(InputsRequest(FACTORS)).inputs == ["triton"]


def test_another_signer_s_entries_need_trust_and_become_candidates(warmstart, world, exported, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "other"))
    refusal = warmstart("import", "backup", "--store", "new", code=3).stderr
    assert (world.keyring.public in refusal, "trustedKeys" in refusal, list(Path().glob("new/v1"))) == (True, True, [])
    monkeypatch.setenv("WARMSTART_TRUSTED_KEYS", world.keyring.public)
    found = results(warmstart, "-n", "air-gap")
    assert (found[KEY], found[HELD_KEY].startswith("left out")) == ("Candidate", True)
    monkeypatch.delenv("WARMSTART_TRUSTED_KEYS")
    new = destination(tmp_path)
    assert [new.pod(namespace="air-gap").run().outcome for _ in range(2)] == ["trial", "hit"]


def test_a_cut_or_altered_file_changes_nothing(warmstart, exported):
    data, chance = exported.read_bytes(), random.Random(0)
    damaged = [
        b"",
        b"not an export",
        data + b"\0",
        data + data,
        *(data[: chance.randrange(len(data))] for _ in range(30)),
    ]
    for at in chance.sample(range(len(data)), 120):
        damaged.append(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
    for each in damaged:
        exported.write_bytes(each)
        assert "nothing was imported" in warmstart("import", "backup", "--store", "new", code=3).stderr
    assert list(Path().glob("new/v1")) == []


def test_an_import_undoes_no_quarantine(warmstart, world, exported):
    by_hand.release(world.registry, TEAM, KEY, "me", discard=True)
    warmstart("import", "backup")
    assert world.state() is State.EMPTY


def test_an_import_that_was_interrupted_at_any_write_is_finished_by_the_next(
    warmstart, world, exported, tmp_path, monkeypatch
):
    from warmstart.stores.directory import DirectoryStore

    writing = DirectoryStore.writing
    for most in range(1, 100):
        left = iter(range(most))
        with monkeypatch.context() as patch:
            patch.setattr(
                DirectoryStore, "writing", lambda *a, left=left: (next(left, None) is None and 1 / 0) or writing(*a)
            )
            try:
                warmstart("import", "backup", "--store", f"new-{most}")
                break
            except ZeroDivisionError:
                pass
        warmstart("import", "backup", "--store", f"new-{most}")
        assert warmstart("verify", "--store", f"new-{most}").stdout.count("intact") == 3
    assert 10 < most < 99


def test_a_damaged_entry_is_named_and_the_earlier_export_stays(warmstart, world, exported):
    before, generation = exported.read_bytes(), world.record().validated
    world.store.put(TEAM.generation(KEY, generation.id) + generation.build.manifest, b"damaged")
    assert f"team/{KEY[:12]} is damaged" in warmstart("export", "-o", "backup", code=3).stderr
    assert (exported.read_bytes(), list(Path().glob(".*partial"))) == (before, [])


def test_an_untrusted_entry_is_left_out(warmstart, world):
    world.validated()
    world.pod(registry=world.replica(Keyring(new_private_key())), factors=HELD).publish()
    done = warmstart("export", "-o", "backup")
    assert ("Wrote 1 entries" in done.stdout, f"team/{HELD_KEY[:12]} is left out" in done.stderr) == (True, True)


def borrower_of(world):
    """Leaves a Validated entry of HELD that holds kernels of KEY."""
    world.now = time.time()
    world.validated(image="bad")
    pod = world.pod(factors=HELD, image="bad")
    pod.run(), pod.publish(lenders={KEY: world.now - 1}), world.pod(factors=HELD).run()


def test_a_borrower_needs_no_lender_in_its_export(warmstart, world, tmp_path):
    borrower_of(world)
    warmstart("export", HELD_KEY, "-o", "backup")
    assert results(warmstart) == {HELD_KEY: "Validated"}
    warmstart("gc", "--store", "new")
    assert destination(tmp_path).state(HELD_KEY) is State.VALIDATED


@pytest.mark.parametrize("is_quarantined_first", [False, True])
@pytest.mark.parametrize("order", [("borrower", "lender"), ("lender", "borrower")])
def test_a_borrower_leaves_use_with_a_lender_of_another_export(warmstart, world, tmp_path, order, is_quarantined_first):
    borrower_of(world)
    warmstart("export", HELD_KEY, "-o", "borrower")
    if is_quarantined_first:
        warmstart("quarantine", KEY)
    warmstart("export", KEY, "-o", "lender")
    for file in order:
        warmstart("import", file, "--store", "new")
    if not is_quarantined_first:
        assert destination(tmp_path).state(HELD_KEY) is State.VALIDATED
        warmstart("quarantine", KEY, "--store", "new")
    assert destination(tmp_path).state(HELD_KEY) is State.EMPTY


@pytest.mark.parametrize("order", [("borrower", "lender"), ("lender", "borrower")])
def test_a_borrower_outlives_a_withdrawal_that_came_before_its_loan(warmstart, world, tmp_path, order):
    world.now = time.time() - 3600
    world.validated(image="bad")
    by_hand.release(world.registry, TEAM, KEY, "me", discard=True)
    borrower_of(world)
    warmstart("export", HELD_KEY, "-o", "borrower"), warmstart("export", KEY, "-o", "lender")
    for file in order:
        warmstart("import", file, "--store", "new")
    warmstart("gc", "--store", "new")
    assert [destination(tmp_path).state(key) for key in (KEY, HELD_KEY)] == [State.VALIDATED] * 2


@pytest.mark.parametrize("chosen", [(), (KEY,)], ids=["both", "the lender"])
def test_an_import_names_a_borrower_that_loses_its_cache_by_it(warmstart, world, chosen):
    borrower_of(world)
    warmstart("export", "-o", "backup")
    assert results(warmstart) == {KEY: "Validated", HELD_KEY: "Validated"}
    warmstart("quarantine", KEY), warmstart("export", *chosen, "-o", "backup")
    assert results(warmstart)[HELD_KEY].startswith("lost its cache")


def test_an_incident_names_a_borrower_and_its_release_reaches_that_too(warmstart, world):
    borrower_of(world)
    assert f"team/{HELD_KEY[:12]} would lose its cache" in warmstart("delete", KEY, "--dry-run").stderr
    warmstart("quarantine", "--image", "bad"), warmstart("release", "--image", "bad", "--discard")
    assert [world.state(key) for key in (KEY, HELD_KEY)] == [State.EMPTY] * 2


def test_an_import_brings_back_no_ancestor_of_a_discarded_cache(warmstart, world):
    parent = world.validated()
    warmstart("export", "-o", "backup")
    world.pod().publish(parent=parent), world.pod().run()
    by_hand.release(world.registry, TEAM, KEY, "me", discard=True)
    warmstart("import", "backup")
    assert world.state() is State.EMPTY


def test_a_cache_that_was_published_during_a_move_takes_on_the_pin_and_the_quarantine(warmstart, exported, tmp_path):
    new = destination(tmp_path)
    new.candidate(), new.candidate(factors=HELD)
    results(warmstart)
    assert (new.record().pinned, new.state(HELD_KEY)) == (True, State.QUARANTINED)


def test_text_that_an_earlier_release_stored_is_not_exported(warmstart, world):
    world.validated()
    old = {"config.model_config.model": "tiny", "config.additional_config.token": "hunter2"}
    world.registry.records.change(TEAM.record(KEY), lambda record: replace(record, factors=old))
    warmstart("export", "-o", "backup")
    assert b"hunter2" not in Path("backup").read_bytes()
