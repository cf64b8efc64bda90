"""An engine that does not use torch.compile, as vLLM's newest models do not. It is a stand-in."""

import sys

import pytest

from harness.tools import ROOT

pytestmark = pytest.mark.slow


def run(site, **settings):
    started = site.start([sys.executable, ROOT / "harness/programs/kernels_only.py"], settings)
    assert started.wait() == 0, started.log
    return started


def test_a_hit_saves_the_time_of_its_kernels_and_a_start_that_compiles_them_all_is_unused(site):
    runs = [run(site) for _ in range(3)]
    assert [each.outcomes for each in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    assert runs[2].reports[0]["saved_seconds"] > 0
    assert run(site, SALT="this pod").outcomes == ["unused not-loaded"]


@pytest.mark.thorough
def test_the_reduced_cache_leaves_out_the_autotuning(site):
    outcomes = [run(site, BAD_TUNE="1").outcomes for _ in range(5)]
    assert outcomes[1:3] == [["failed warm-crash", "miss cold-retry"]] * 2
    assert outcomes[3:] == [["trial trial-passed"], ["partial reduced-cache"]]
