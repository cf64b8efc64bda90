"""Garbage collection deletes only what is provably ours, and lists the rest."""

import pytest

from tests.core import by_hand
from tests.core.world import FACTORS, FILES, KEY, TEAM
from warmstart.admin import retention
from warmstart.model import keys
from warmstart.reasons import Outcome
from warmstart.registry.signing import Keyring, new_private_key
from warmstart.rules.blame import DAY

OTHER = {**FACTORS, "config.batch": "16"}
FOREIGN = [
    *("notes", "v1/notes", "v2/team/data/a/b/c", "v1/logs/data"),
    *(f"v1/reviews/data/2024/part-{number}.parquet" for number in range(50)),
    *(f"v1/team/{folder}/x" for folder in ("data", "records", "usage", "workloads", "groups", "inputs", "build-data")),
    f"v1/team/checks/{'a' * 16}",
    TEAM.record(KEY) + ".bak",
    TEAM.generation(KEY, "a" * 16) + "notes.txt",
]


def collect(world, registry=None, **options):
    """Enough runs, a month apart, for all that is ours to go. Returns the last one's result."""
    registry = registry or world.registry
    for _ in range(5):
        world.now += 31 * DAY
        removals = retention.collect(registry, registry.catalog.scopes(), dry_run=False, **options)
    return removals


@pytest.mark.parametrize("untrusted", [False, True])
def test_foreign_files_stay_and_are_listed_in_a_few_rows(world, untrusted):
    world.pod(group="0").publish(inputs=["triton"]), world.pod(group="0").run()
    for name in FOREIGN:
        world.store.put(name, b"rows")
    removals = collect(world, untrusted=untrusted)
    assert world.objects().keys() == {".lock", *FOREIGN}
    assert [(each.namespace, each.action, each.why.split()[0], each.bytes) for each in removals] == [
        ("reviews", "keep", "50", 200),
        ("team", "keep", "9", 36),
        ("team", "keep", "1", 4),
    ]


def test_what_an_interrupted_write_or_check_left_goes(world):
    generation = world.validated()
    world.store.put(TEAM.generation(KEY, generation) + f".{'a' * 16}.tmp", b"half a pack")
    world.store.put(TEAM.folder("checks") + "a" * 16, b"third")
    assert (collect(world), list(world.objects())) == ([], [".lock"])


@pytest.mark.parametrize("cause", ["another signer", "damage", "a newer release", "no record"])
def test_what_cannot_be_verified_or_read_stays_until_a_person_asks(world, cause):
    world.validated(registry=world.replica(Keyring(new_private_key())) if cause == "another signer" else None)
    for name in [name for name in world.objects() if name.startswith("v1/") and "/data/" not in name]:
        if cause == "damage":
            world.store.put(name, world.objects()[name][:-9])
        elif cause == "a newer release":
            world.store.put(name, world.keyring.seal(name, b"[]"))
        elif cause == "no record":
            world.store.delete(name)
    before, removals = world.objects(), collect(world)
    assert world.objects() == before
    assert {each.action for each in removals} == {"keep"}
    assert sum(each.bytes for each in removals) == sum(map(len, before.values()))
    collect(world, untrusted=True)
    assert world.objects() == (before if cause == "a newer release" else {".lock": b""})


def test_another_signers_pinned_entry_stays_usable_even_then(world):
    world.pod().publish(inputs=["triton"]), world.pod().run(), world.validated(factors=OTHER)
    by_hand.pin(world.registry, TEAM, KEY, pinned=True)
    removals = collect(world, world.replica(Keyring(new_private_key())), untrusted=True)
    assert [each.key for each in removals if "pinned" in each.why] == [KEY]
    assert not any(keys.key_of(OTHER) in name for name in world.objects())
    pod = world.pod()
    assert (pod.run().outcome, pod.load(), pod.session.prefetch().inputs) == (Outcome.HIT, FILES, ["triton"])
