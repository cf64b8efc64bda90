"""Listing, packing and restoring a tree."""

import os
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.world import MemoryBlobs, pack_files, pack_tree, read_tree, unpack_files, write_tree
from warmstart.archive import manifest, packing, restoring, scanning
from warmstart.archive.manifest import MAX_DEPTH, PACK_BYTES
from warmstart.errors import FileChangedError, LimitError
from warmstart.policy import Limits

names = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), max_size=8)
paths = st.tuples(st.lists(st.sampled_from(["d", "d é", "d.d"]), max_size=3), names).map(
    lambda parts: "/".join([*parts[0], "f" + parts[1]])
)
contents = st.sampled_from([b"", b"same", b"size"]) | st.binary(max_size=300)
entries = st.tuples(contents, st.integers(0, 0o777).map(lambda mode: mode | 0o400), st.integers(0, 2 * 10**18))


def describe(root):
    def facts(path):
        return path.is_file() and (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)

    return {path.relative_to(root): facts(path) for path in root.rglob("*")}


def round_trip(source, target, **options):
    blobs = MemoryBlobs()
    found = manifest.load(blobs, pack_tree(source, blobs), Limits())
    restoring.audit(found, blobs)
    restoring.restore(found, blobs, target, **options)
    return found


@settings(max_examples=40)
@given(st.dictionaries(paths, entries, max_size=12), st.sets(st.sampled_from(["e", "d/e", "e/e/e"])))
def test_any_tree_comes_back_with_its_bytes_modes_and_nanoseconds(files, folders):
    with tempfile.TemporaryDirectory() as scratch:
        source = write_tree(Path(scratch, "source"), {name: data for name, (data, _, _) in files.items()})
        for name, (_, mode, mtime) in files.items():
            (source / name).chmod(mode)
            os.utime(source / name, ns=(mtime, mtime))
        for folder in folders:
            (source / folder).mkdir(parents=True, exist_ok=True)
        found = round_trip(source, Path(scratch, "target"))
        assert describe(Path(scratch, "target")) == describe(source)
        assert sum(pack.size for pack in found.packs) == sum(map(len, {data for data, _, _ in files.values()}))


@pytest.mark.parametrize(
    "sizes",
    [[PACK_BYTES], [PACK_BYTES - 1, 2, 0], [PACK_BYTES, 0, 1], [5, 2 * PACK_BYTES + 7, 5], [3 << 20, 3 << 20, 3 << 20]],
    ids=str,
)
def test_files_may_span_packs_and_their_duplicates_are_stored_once(tmp_path, sizes):
    noise = random.Random(1)
    files = {f"a/{index}": (noise.randbytes(65_521) * (size // 65_521 + 1))[:size] for index, size in enumerate(sizes)}
    source = write_tree(tmp_path / "source", files | {f"copy/{name}": data for name, data in files.items()})
    found = round_trip(source, tmp_path / "target")
    assert describe(tmp_path / "target") == describe(source)
    assert (sum(pack.size for pack in found.packs), len(found.packs)) == (sum(sizes), -(-sum(sizes) // PACK_BYTES))


def test_large_files_that_differ_only_at_their_end_are_no_duplicates(tmp_path):
    common = random.Random(1).randbytes(2 << 20)
    source = write_tree(tmp_path / "source", {"a": common + b"1", "b": common + b"2", "c": common + b"2"})
    found = round_trip(source, tmp_path / "target")
    assert describe(tmp_path / "target") == describe(source)
    assert sum(pack.size for pack in found.packs) == 2 * (len(common) + 1)


def test_a_restore_for_anyone_is_writable_by_anyone_and_never_setuid(tmp_path):
    source = write_tree(tmp_path / "source", {"lib/tool": b"1", "lib/data": b"2"})
    (source / "lib/tool").chmod(0o4700), (source / "lib/data").chmod(0o400)
    round_trip(source, tmp_path / "target", for_anyone=True)
    modes = [(tmp_path / "target" / name).stat().st_mode & 0o7777 for name in ("", "lib", "lib/tool", "lib/data")]
    assert modes == [0o777, 0o777, 0o777, 0o666]


def test_links_and_pipes_are_named_and_never_followed(tmp_path):
    outside, source = (
        write_tree(tmp_path / "outside", {"token": b"secret"}),
        write_tree(tmp_path / "source", {"a": b"1"}),
    )
    (source / "file").symlink_to(outside / "token"), (source / "folder").symlink_to(outside)
    (source / "loop").symlink_to("loop"), os.mkfifo(source / "pipe"), os.link(source / "a", source / "hard")
    assert sorted(scanning.scan(str(source), Limits()).irregular) == ["file", "folder", "loop", "pipe"]
    round_trip(source, tmp_path / "target")
    assert read_tree(tmp_path / "target") == {"a": b"1", "hard": b"1"}


@pytest.mark.parametrize("change", ["file link", "folder link", "pipe", "grown", "removed"])
def test_a_file_that_changes_after_it_is_listed_is_not_stored(tmp_path, change):
    outside = write_tree(tmp_path / "outside", {"file": b"secret"})
    source = write_tree(tmp_path / "source", {"folder/file": b"public"})
    listing, blobs, path = scanning.scan(str(source), Limits()), MemoryBlobs(), source / "folder/file"
    if change == "grown":
        path.write_bytes(b"public and more")
    else:
        path.rename(tmp_path / "aside")
    if change == "file link":
        path.symlink_to(outside / "file")
    if change == "folder link":
        path.parent.rmdir(), path.parent.symlink_to(outside)
    if change == "pipe":
        os.mkfifo(path)
    with pytest.raises(FileChangedError, match="folder/file"):
        packing.pack(listing.files, blobs)
    assert not blobs


def test_a_folder_that_becomes_a_link_during_the_listing_is_not_entered(tmp_path):
    source = write_tree(tmp_path / "source", {"folder/file": b"1"})

    def swap(path, is_folder):
        (source / path).rename(tmp_path / "outside"), (source / path).symlink_to(tmp_path / "outside")
        return True

    with pytest.raises(FileChangedError, match="folder changed"):
        scanning.scan(str(source), Limits(), swap)


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir])
def test_too_many_files_or_folders_are_refused_at_the_first_one_over(tmp_path, make):
    for number in range(200):
        make(tmp_path / str(number))
    seen = []
    with pytest.raises(LimitError, match="maxFiles"):
        scanning.scan(str(tmp_path), Limits(max_files=10), lambda path, is_folder: not seen.append(path))
    assert len(seen) == 11


def test_too_many_bytes_are_refused_without_reading_them(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(Limits().max_bytes + 1)
    with pytest.raises(LimitError, match="maxBytes"):
        scanning.scan(str(tmp_path), Limits())


@pytest.mark.parametrize("path", ["d/" * MAX_DEPTH + "f", ("n" * 250 + "/") * 5 + "f", "\udcff"], ids=len)
def test_a_path_that_no_manifest_may_hold_is_refused(path):
    with pytest.raises(LimitError, match="the path"):
        pack_files({path: b""}, MemoryBlobs())


def test_the_deepest_and_the_longest_path_come_back():
    files, blobs = {"d/" * (MAX_DEPTH - 1) + "f": b"1", ("n" * 255 + "/") * 3 + "n" * 254 + "/f": b"2"}, MemoryBlobs()
    assert unpack_files(pack_files(files, blobs), blobs) == files


def test_what_passes_the_limits_when_listed_passes_them_when_loaded(tmp_path):
    blobs, source = MemoryBlobs(), write_tree(tmp_path, {"a/b/c/file": b"1"})
    digest = pack_tree(source, blobs)
    assert scanning.scan(str(source), Limits(max_files=3)).files and manifest.load(blobs, digest, Limits(max_files=3))
    with pytest.raises(LimitError):
        scanning.scan(str(source), Limits(max_files=2))
    with pytest.raises(LimitError):
        manifest.load(blobs, digest, Limits(max_files=2))
