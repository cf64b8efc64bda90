"""Whoever can write to the store gets nothing into a pod, and cannot keep a key from healing."""

import json
import os
import tracemalloc

import pytest
import zstandard

from tests.core.world import FACTORS, FILES, KEY, TEAM, MemoryBlobs, read_tree, unpack_files, write_tree
from warmstart.admin import retention
from warmstart.archive import manifest
from warmstart.archive.manifest import MAX_MANIFEST_BYTES, MAX_OBJECT_BYTES, digest_of
from warmstart.errors import DamageError, LimitError, StoreError
from warmstart.model import keys
from warmstart.model.records import State
from warmstart.policy import Limits
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.registry.paths import Scope
from warmstart.registry.signed_documents import MAX_DOCUMENT_BYTES
from warmstart.registry.signing import Keyring, new_private_key

OTHER = {**FACTORS, "config.batch": "1"}
EMPTY = digest_of(b"")


def replace_with_link(path):
    path.rename(aside := path.parents[3] / "aside")
    path.symlink_to(aside)


DAMAGE = {
    "a flipped bit": lambda path: path.write_bytes(
        (data := path.read_bytes())[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
    ),
    "cut short": lambda path: os.truncate(path, 20),
    "emptied": lambda path: os.truncate(path, 0),
    "oversized": lambda path: os.truncate(path, 64 * max(MAX_OBJECT_BYTES, MAX_DOCUMENT_BYTES)),
    "a link": replace_with_link,
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


def assert_distrusted_then_healed(world, **options):
    pod = world.pod(**options)
    assert (pod.ask().reason, pod.grant.offer) == (Reason.UNTRUSTED, None)
    assert pod.grant.key not in [offer.key for offer in pod.session.prefetch().offers]
    world.validated(**options)


def report_damage(pod):
    with pytest.raises(DamageError) as caught:
        pod.load()
    pod.tell(Outcome.MISS, Reason.DAMAGED, damaged=caught.value.digest, proven=True)


def crafted(blobs, files=(), packs=(), **more):
    return blobs.add(zstandard.compress(json.dumps({"version": 1, "packs": packs, "files": files, **more}).encode()))


def empty_file(path, mode=0o644):
    return [path, 0, mode, 0, EMPTY, 0]


def peak_bytes(error, action):
    tracemalloc.start()
    try:
        with pytest.raises(error):
            action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("target", ["pack", "manifest"])
@pytest.mark.parametrize("damage", [*DAMAGE.values(), os.unlink], ids=[*DAMAGE, "removed"])
def test_damaged_data_is_not_loaded_and_is_replaced_with_no_quarantine(world, target, damage):
    folder, pod = world.root / TEAM.generation(KEY, world.validated()), world.pod()
    digest = pod.ask().offer.build.manifest
    damage(next(path for path in folder.iterdir() if (path.name == digest) is (target == "manifest")))
    report_damage(pod)
    assert world.state() is State.EMPTY
    assert pod.publish() is Publication.PUBLISHED


def test_damage_on_the_way_to_one_pod_discards_nothing(world):
    generation = world.validated()
    for digest in [*os.listdir(world.root / TEAM.generation(KEY, generation)), "f" * 64]:
        pod = world.pod()
        pod.ask()
        pod.tell(Outcome.MISS, Reason.DAMAGED, damaged=digest)
    assert world.state() is State.VALIDATED


def test_a_candidate_whose_pack_matches_its_name_and_is_no_pack_does_not_stay(world):
    publisher, blobs = world.pod(), MemoryBlobs()
    digest = crafted(blobs, [["file", 4, 0o644, 0, EMPTY, 0]], [[blobs.add(b"junk"), 4, 4]])
    publisher.take_lease()
    for name, data in blobs.items():
        publisher.session.blobs(KEY, publisher.generation).put(name, data)
    publisher.commit(digest)
    trial = world.pod()
    trial.ask()
    report_damage(trial)
    assert world.state() is State.EMPTY


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_record_offers_nothing_and_stays_while_a_new_one_is_published_beside_it(world, damage):
    world.validated()
    damage(path := world.root / TEAM.record(KEY))
    before = path.lstat().st_ino
    assert_distrusted_then_healed(world)
    assert path.lstat().st_ino == before
    assert world.pod().run().key == keys.key_of({**FACTORS, "store.slot": "1"})


@pytest.mark.parametrize("claims_our_key", [False, True])
def test_a_record_signed_by_another_key_offers_nothing(world, claims_our_key):
    world.validated()
    name, stranger = TEAM.record(KEY), Keyring(new_private_key())
    forged = stranger.seal(name, world.keyring.open(name, (world.root / name).read_bytes()).body)
    signer = world.keyring.public if claims_our_key else stranger.public
    world.store.put(name, forged.replace(stranger.public.encode(), signer.encode()))
    assert_distrusted_then_healed(world)


def test_signers_that_do_not_trust_each_other_each_keep_an_entry_of_their_own(world):
    ours = world.validated()
    strangers = [world.replica(Keyring(new_private_key())) for _ in range(2)]
    theirs = [world.validated(registry=stranger) for stranger in strangers]
    for registry, generation in zip([world.registry, *strangers], [ours, *theirs], strict=True):
        report = world.pod(registry=registry).run()
        assert (report.outcome, report.generation) == (Outcome.HIT, generation)
    assert world.registry.usage.read(TEAM.usage(KEY)).hits == 1


def test_a_candidate_cannot_be_promoted_by_editing_its_record(world):
    world.candidate()
    path = world.root / TEAM.record(KEY)
    path.write_text(path.read_text().replace('"validated":null,"candidate"', '"candidate":null,"validated"'))
    assert_distrusted_then_healed(world)


@pytest.mark.parametrize(("namespace", "factors"), [("team", OTHER), ("other", FACTORS)])
def test_a_record_moved_to_another_key_or_namespace_offers_nothing(world, namespace, factors):
    world.validated()
    for name, data in world.objects().items():
        world.store.put(name.replace(KEY, keys.key_of(factors)).replace("/team/", f"/{namespace}/"), data)
    assert (
        "altered or moved"
        in world.registry.records.read_with_problems(Scope(namespace).record(keys.key_of(factors))).problem
    )
    assert_distrusted_then_healed(world, namespace=namespace, factors=factors)


def test_damaged_bookkeeping_costs_no_hit(world):
    world.validated(), world.pod(group="0").run()
    names = [name for name in world.objects() if name.split("/")[2:3] in (["usage"], ["workloads"], ["groups"])]
    assert len(names) == 3
    for name in names:
        world.store.put(name, b"junk")
    pod = world.pod(group="0")
    assert (pod.run().outcome, pod.load()) == (Outcome.HIT, FILES)
    assert [world.objects()[name] for name in names] == [b"junk"] * 3
    assert (world.entries()[0].usage.hits, len(pod.session.prefetch().offers)) == (1, 1)
    failing = world.pod(group="0")
    failing.ask(), failing.crash()
    assert world.pod(group="0").ask().reason is Reason.COLD_RETRY


@pytest.mark.parametrize("folder", ["v1/team", "v1/team/data", "v1/team/workloads"])
def test_a_link_in_a_store_folder_leads_no_write_or_delete_outside(world, tmp_path, folder):
    files = {"data/old/notes": b"mine"}
    outside = write_tree(tmp_path / "outside", files)
    (world.root / folder).parent.mkdir(parents=True)
    (world.root / folder).symlink_to(outside)
    world.now *= 2
    for action in (world.candidate, lambda: retention.collect(world.registry, [TEAM], dry_run=False)):
        with pytest.raises(StoreError, match="is a link"):
            action()
    assert read_tree(outside) == files


@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize(
    "path",
    ["../x", "a/../../x", "/x", "a//x", "./x", "a/", "", "..", "a\0b", "n" * 256, "a/" * 64 + "x", "\ud800"],
    ids=ascii,
)
def test_a_path_that_escapes_or_cannot_exist_is_refused(path, as_folder):
    blobs = MemoryBlobs()
    digest = crafted(blobs, empty_folders=[path]) if as_folder else crafted(blobs, [empty_file(path)])
    with pytest.raises(DamageError):
        manifest.load(blobs, digest, Limits())


@pytest.mark.parametrize(
    "content",
    [
        {"files": [empty_file("a"), empty_file("a")]},
        {"files": [empty_file("a"), empty_file("a/b")]},
        {"files": [empty_file("a")], "empty_folders": ["a"]},
        {"files": [empty_file("link", 0o120777)]},
        {"files": [empty_file("setuid", 0o4755)]},
        {"files": [["no pack", 1, 0o644, 0, EMPTY, 0]]},
        {"files": [["gap", 1, 0o644, 0, EMPTY, 1]], "packs": [[EMPTY, 1, 2]]},
        {"files": [["short pack", 2, 0o644, 0, EMPTY, 0]], "packs": [[EMPTY, 1, 1]] * 2},
        {"files": [["a", 1, 0o644, 0, EMPTY, 0]], "packs": [["../records/x", 1, 1]]},
        {"version": 2},
    ],
)
def test_a_manifest_that_is_not_a_tree_of_plain_files_is_refused(content):
    blobs = MemoryBlobs()
    assert unpack_files(crafted(blobs, [empty_file("a")]), blobs) == {"a": b""}
    with pytest.raises(DamageError):
        manifest.load(blobs, crafted(blobs, **content), Limits())


def zeros(size, declared):
    stream = zstandard.ZstdCompressor(level=1).compressobj(size=size if declared else -1)
    return b"".join([*(stream.compress(bytes(1 << 20)) for _ in range(size >> 20)), stream.flush()])


@pytest.mark.parametrize("kind", ["declared", "undeclared", "second frame", "understated"])
def test_a_decompression_bomb_is_refused_before_it_takes_memory(kind):
    bomb, blobs = zeros(2 * MAX_MANIFEST_BYTES, declared=kind in ("declared", "understated")), MemoryBlobs()
    if kind == "second frame":
        bomb = zstandard.compress(bytes(4)) + bomb
    if kind == "understated":
        bomb = bomb.replace((2 * MAX_MANIFEST_BYTES).to_bytes(4, "little"), (4).to_bytes(4, "little"), 1)
        assert zstandard.frame_content_size(bomb) == 4
    as_pack = crafted(blobs, [["file", 4, 0o644, 0, EMPTY, 0]], [[blobs.add(bomb), len(bomb), 4]])
    for digest in (digest_of(bomb), as_pack):
        assert peak_bytes(DamageError, lambda digest=digest: unpack_files(digest, blobs)) < MAX_MANIFEST_BYTES / 2


def test_duplicates_count_towards_the_size_limit():
    blobs, size = MemoryBlobs(), manifest.PACK_BYTES
    digest = crafted(blobs, [[str(n), size, 0o644, 0, EMPTY, 0] for n in range(3000)], [[EMPTY, 1, size]])
    with pytest.raises(LimitError, match="maxBytes"):
        manifest.load(blobs, digest, Limits())


def test_a_manifest_of_millions_of_names_is_refused_unparsed():
    blobs = MemoryBlobs()
    digest = blobs.add(
        zstandard.compress(b'{"version":1,"packs":[],"files":[],"empty_folders":[%b"a"]}' % (b'"ab",' * 3_000_000))
    )
    assert peak_bytes(DamageError, lambda: manifest.load(blobs, digest, Limits())) < MAX_MANIFEST_BYTES / 2


def test_deep_paths_are_refused_before_all_their_folders_are_named():
    blobs = MemoryBlobs()
    digest = crafted(blobs, [empty_file(f"{n}/" + "folder-name/" * 60 + "f") for n in range(2000)])
    assert peak_bytes(LimitError, lambda: manifest.load(blobs, digest, Limits(max_files=2000))) < MAX_MANIFEST_BYTES / 4
