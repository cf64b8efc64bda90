"""The helpers that work beside an engine's imports."""

import json
import mmap
import os
import subprocess
import sys

import pytest

from harness.tools import missing
from warmstart_hook.overlap import read_ahead

MIB = 1 << 20


@pytest.fixture
def weights(tmp_path):
    (path := tmp_path / "model 1.safetensors").write_bytes(os.urandom(MIB) * 40)
    return path


def is_cached(path, offset):
    with open(path, "rb") as file:
        try:
            return bool(os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT))
        except BlockingIOError:
            return False
        except OSError:
            return missing("a file system that says what is in the page cache")


def test_a_mapped_file_is_known_as_weights_and_a_library_is_not(weights):
    os.link(weights, library := weights.with_name("libbig.so.1"))
    with open(weights, "r+b") as a, open(library, "r+b") as b, mmap.mmap(a.fileno(), 0), mmap.mmap(b.fileno(), 0):
        assert [path for path in read_ahead.weight_files() if str(weights.parent) in path] == [str(weights)]


def test_the_plan_s_files_reach_the_page_cache_whatever_else_it_names(weights, tmp_path):
    with open(weights, "rb") as file:
        os.fsync(file.fileno()), os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert not is_cached(weights, 0)
    os.mkfifo(pipe := tmp_path / "pipe")
    files = list(map(str, [tmp_path / "gone", pipe, tmp_path, weights]))
    (plan := tmp_path / "plan").write_text(json.dumps({"0": {"files": files}}))
    with read_ahead.begin(str(plan)) as helper:
        assert helper.wait(30) == 0
    assert [is_cached(weights, at * MIB) for at in range(40)] == [True] * 40


@pytest.mark.parametrize("names", read_ahead._CGROUP_FILES)
def test_no_more_is_read_than_half_of_the_container_s_free_memory(weights, tmp_path, names):
    for name, value in zip(names, (100 * MIB, 30 * MIB), strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True), (tmp_path / name).write_text(f"{value}\n")
    chunks = read_ahead.chunks([str(weights)] * 2, read_ahead.room(f"{tmp_path}/"))
    assert [offset for _, offset in chunks] == [0, 16 * MIB]


@pytest.mark.parametrize(("change", "is_computed"), [("", False), ("sys.path.pop()", True)])
def test_the_helper_s_list_of_packages_is_used_only_where_it_is_the_true_one(tmp_path, change, is_computed):
    program = f"""
import sys
from importlib import metadata
from warmstart_hook.overlap import installed
original, calls = metadata.packages_distributions, []
metadata.packages_distributions = lambda: calls.append(1) or original()
installed.begin(sys.argv[1]).wait(), installed.answer_first_call(sys.argv[1])
{change}
print(metadata.packages_distributions() == original(), bool(calls))"""
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "list"], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["True", str(is_computed)]
