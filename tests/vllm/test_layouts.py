"""The other ways in which vLLM lays out its cache, and an entry that warmstart's first release left."""

import os
import subprocess
from dataclasses import replace

import pytest

from tests.support.engines import Engine, assert_shared, cut_and_expect_crash
from tests.support.tools import ROOT, missing

pytestmark = [pytest.mark.vllm, pytest.mark.thorough]

PIECEWISE = Engine(settings=(("VLLM_USE_AOT_COMPILE", "0"),))
INDEX = "vllm_compile_cache.py"
FIRST_RELEASE = "92e15e2"


def cut(pattern, fraction=0.5):
    def damage(tree):
        [*found] = tree.rglob(pattern)
        assert found
        for path in found:
            os.truncate(path, int(path.stat().st_size * fraction))

    return damage


def test_0_32_without_aot_compilation(site, tmp_path):
    assert_shared(*(PIECEWISE.serve(site) for _ in range(3)))
    cut_and_expect_crash(PIECEWISE, site, tmp_path / "index", cut(INDEX), "SyntaxError")
    cut_and_expect_crash(PIECEWISE, site, tmp_path / "artifact", cut("artifact_*"), "checksum does not match")


def test_two_tensor_parallel_workers_share_one_start(site):
    engine = Engine(flags=("-tp", "2"))
    assert_shared(*(engine.serve(site) for _ in range(3)))


def test_an_entry_that_the_first_release_validated_still_hits(site, tmp_path):
    """With AOT compilation and one file for each piece, where that release could only say `partial`."""
    packages = ["core", "initcontainer", "operator", "cli"]
    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE, *packages], capture_output=True)
    if archive.returncode:
        missing(f"a clone that has the commit {FIRST_RELEASE}")
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    engine = Engine(settings=(("VLLM_USE_MEGA_AOT_ARTIFACT", "0"),))
    released = replace(engine, path=os.pathsep.join([*(str(tmp_path / each) for each in packages), engine.path]))

    miss, trial, hit = released.serve(site), released.serve(site), engine.serve(site)

    assert [run.outcomes for run in (miss, trial, hit)] == [
        ["miss no-entry"],
        ["trial trial-passed"],
        ["hit validated"],
    ]
    assert ["proof" in run.reports[0] for run in (miss, trial, hit)] == [False, False, True]
    assert hit.answer == miss.answer
