"""A compile cache that the image or a volume already holds."""

import subprocess

import pytest

from tests.core.world import read_tree
from tests.support.runs import TOY, TOY_SERVER

pytestmark = pytest.mark.slow


@pytest.fixture
def baked(tmp_path):
    """The variables of an image in which the plain toy has compiled."""
    own = {"VLLM_CACHE_ROOT": str(tmp_path / "baked/vllm"), "TRITON_CACHE_DIR": str(tmp_path / "baked/triton")}
    subprocess.run(TOY, env={**own, "TOY_EXIT": "0"}, check=True, capture_output=True)
    before = read_tree(tmp_path / "baked")
    yield own
    assert read_tree(tmp_path / "baked") == before


def test_it_is_used_where_the_store_has_nothing_and_is_never_published(site, baked):
    run = site.toy(**baked)
    assert (run.outcomes, run.served[0]["loaded"], site.entries()) == (["miss own-cache"], 1, [])


def test_a_server_that_runs_on_it_is_not_probed(site, baked):
    report = site.start_server(**baked).report()
    assert (report["reason"], report["proof"]) == ("own-cache", "warm-up")


def test_the_store_s_cache_comes_first_and_can_be_built_beside_it(site, baked):
    assert site.toy(WARMSTART_OWN_CACHE="off", **baked).outcomes == ["miss no-entry"]
    assert site.toy(**baked).outcomes == ["trial trial-passed"]


def test_one_of_another_model_keeps_nothing_from_being_published(site, baked):
    for expected in ("miss no-entry", "trial trial-passed"):
        run = site.start_server(model="other", **baked)
        run.report(), run.stop()
        assert run.outcomes == [expected]


def test_one_that_an_interrupted_compile_left_broken_costs_one_start(site, tmp_path):
    own = {"VLLM_CACHE_ROOT": str(tmp_path / "own/vllm"), "TRITON_CACHE_DIR": str(tmp_path / "own/triton")}
    subprocess.run(TOY, env={**own, "TOY_EXIT": "0"}, check=True, capture_output=True)
    next((tmp_path / "own").rglob("model.so")).write_bytes(b"")
    run = site.toy(**own)
    assert (run.wait(), [outcome.split()[0] for outcome in run.outcomes]) == (0, ["failed", "miss"])
    assert run.served[0]["compiled"] == 1


def test_an_engine_that_may_not_compile_is_left_alone(site, baked):
    run = site.start(TOY_SERVER, {"VLLM_FORCE_AOT_LOAD": "1", **baked})
    run.report()
    assert (run.outcomes, run.until(lambda: run.served)[0]["loaded"]) == (["skipped forced-load"], 1)


@pytest.mark.s3
@pytest.mark.apiserver
def test_in_a_pod_a_restart_after_a_failure_with_it_compiles(fleet, baked):
    with fleet.pod() as pod:
        assert pod.serve_toy(**baked)["loaded"] == 1
        assert pod.outcome() == "miss own-cache"
        pod.start_toy(fault="crash", **baked)
        assert pod.outcome(2) == "failed cold-failure"
        assert pod.serve_toy(fault="crash", **baked)["loaded"] == 0
