"""How installed files become digests."""

import base64
import fcntl
import hashlib
import os
import shutil
from contextlib import ExitStack

import pytest

from warmstart_hook.identify import digests, distributions
from warmstart_hook.identify.digests import Digests

LARGE = bytes(range(256)) * (3 * digests.LARGE_BYTES // 256)


def install(site, files, name="lib-1.0", metadata=""):
    """As pip does it, with the RECORD written last."""
    rows = []
    for path, data in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data)
        rows.append(
            f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}"
        )
    (site / f"{name}.dist-info").mkdir()
    (site / f"{name}.dist-info/METADATA").write_text(metadata)
    (site / f"{name}.dist-info/RECORD").write_text("\n".join(rows) + "\n")


@pytest.fixture
def measure(tmp_path_factory):
    return lambda path: Digests(str(tmp_path_factory.mktemp("digests"))).of(str(path))


def test_an_untouched_large_file_is_not_read_and_has_the_digest_that_reading_gives(tmp_path, measure, monkeypatch):
    install(tmp_path, {"lib/core.so": LARGE})
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, length, at: read.append(length) or pread(fd, length, at))
    untouched, first = measure(tmp_path / "lib"), sum(read)
    os.utime(tmp_path / "lib/core.so", (4e9, 4e9))
    assert measure(tmp_path / "lib") == untouched
    assert untouched.startswith("1.0 ")
    assert first < digests.LARGE_BYTES < len(LARGE) < sum(read)


def test_one_changed_byte_of_a_large_file_counts_though_its_size_and_mtime_are_as_before(tmp_path, measure):
    install(tmp_path, {"lib/core.so": LARGE})
    before, library = measure(tmp_path / "lib"), tmp_path / "lib/core.so"
    installed = (tmp_path / "lib-1.0.dist-info/RECORD").stat().st_ctime_ns
    while library.stat().st_ctime_ns <= installed:  # The file system's clock has ticks.
        library.write_bytes(LARGE[:-5000] + b"!" + LARGE[-4999:])
        os.utime(library, (1, 1))
    assert measure(tmp_path / "lib") != before


@pytest.mark.parametrize(("data", "mtime"), [(LARGE, 4e9), (b"text" * digests.LARGE_BYTES, 1)], ids=["binary", "text"])
def test_a_large_file_that_was_patched_before_its_layer_was_unpacked_counts(tmp_path, measure, data, mtime):
    install(tmp_path, {"lib/large": data})
    before, record = measure(tmp_path / "lib"), tmp_path / "lib-1.0.dist-info/RECORD"
    (tmp_path / "lib/large").write_bytes(data[:-1] + b"!")
    os.utime(tmp_path / "lib/large", (mtime, mtime))
    os.utime(record, (2, 2))
    assert measure(tmp_path / "lib") != before


def test_a_digest_is_taken_again_after_an_edit_or_an_upgrade_in_the_same_launch(tmp_path):
    def both():
        return [Digests(str(tmp_path / "results")).of(str(path)) for path in (tmp_path / "own", site / "lib")]

    site = tmp_path / "site-packages"
    install(tmp_path, {"own/__init__.py": b"old"}, "own-1"), install(site, {"lib/__init__.py": b"old"})
    before = both()
    (tmp_path / "own/__init__.py").write_text("newer")
    shutil.rmtree(site / "lib-1.0.dist-info"), install(site, {"lib/__init__.py": b"new"}, "lib-2.0")
    assert not set(before) & set(both())


def test_a_copy_elsewhere_with_other_times_and_bytecode_is_the_same(tmp_path, measure):
    install(tmp_path / "a", {"lib/__init__.py": b"x", "lib/include/gemm.h": b"y", "lib/core.so": LARGE})
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    (tmp_path / "b/lib/__pycache__").mkdir()
    (tmp_path / "b/lib/__pycache__/x.pyc").write_text("bytecode")
    assert measure(tmp_path / "a/lib") == measure(tmp_path / "b/lib")


def test_a_config_map_counts_by_its_contents_and_a_link_that_loops_has_an_end(tmp_path, measure):
    def mounted(date, text):
        folder = tmp_path / date / "patch"
        (folder / f"..{date}").mkdir(parents=True)
        (folder / f"..{date}/fix.py").write_text(text)
        (folder / "..data").symlink_to(f"..{date}")
        (folder / "fix.py").symlink_to("..data/fix.py")
        (folder / "loop").symlink_to(".")
        return measure(folder)

    assert mounted("2026_01", "old") == mounted("2026_02", "old") != mounted("2026_03", "new")


def test_a_digest_that_another_process_has_not_finished_in_time_is_not_waited_for(tmp_path):
    (tmp_path / "lib.py").touch()
    Digests(str(tmp_path / "results")).of(str(tmp_path / "lib.py"))
    with ExitStack() as stack, pytest.raises(TimeoutError):
        for result in (tmp_path / "results").iterdir():
            fcntl.flock(stack.enter_context(result.open()), fcntl.LOCK_EX)
        Digests(str(tmp_path / "results"), 0.1).of(str(tmp_path / "lib.py"))


def test_an_engine_s_dependencies_are_what_it_requires_with_the_extras_that_it_asks_for(tmp_path):
    requirements = {
        "engine": "Requires-Dist: Web.Server[fast]>=1\nRequires-Dist: tests; extra == 'dev'\nRequires-Dist: absent",
        "web_server": 'Requires-Dist: loop; extra == "fast"\nRequires-Dist: engine',
        "loop": "",
        "tests": "",
        "private": "Requires-Dist: engine",
    }
    for name, metadata in requirements.items():
        install(tmp_path, {f"{name}/__init__.py": b""}, f"{name}-1", metadata)
    found = distributions.dependencies({str(tmp_path): distributions.index(str(tmp_path))}, ["engine"])
    assert sorted(map(os.path.basename, found)) == ["engine", "loop", "web_server"]
