"""What goes wrong for other causes never costs a good entry anything."""

import signal

import pytest

from tests.support.runs import Site

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("blame")]


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("blame")) as site:
        site.validate_toy()
        yield site


@pytest.fixture
def good(validated):
    before = validated.record()
    yield validated
    assert validated.record() == before


@pytest.mark.parametrize("fault", ["crash", "kill"])
def test_a_failure_that_the_cold_retry_shares_blames_no_cache(good, fault):
    run = good.toy(fault=fault, fault_on="always")
    assert run.outcomes == ["failed warm-crash", "failed cold-failure"]
    assert run.wait() == (137 if fault == "kill" else 1)


def test_a_failure_before_anything_is_loaded_blames_no_cache_and_is_not_retried(good):
    for _ in range(3):
        run = good.toy(fault="bad-model", fault_on="restored")
        assert (run.wait(), run.outcomes) == (1, ["failed early-failure"])
    assert "FileNotFoundError at __main__:" in run.reports[0]["message"]
    assert good.toy().outcomes == ["hit validated"]


def test_a_wrong_answer_that_the_cold_retry_shares_blames_no_cache(good):
    run = good.toy(fault="nan", fault_on="always")
    assert run.outcomes == ["failed wrong-answer", "miss cold-retry"]
    assert "answer is bad even without a cache" in run.reports[1]["message"]


def test_a_broken_rollout_that_never_reaches_a_worker_blames_no_cache(good):
    run = good.toy(fault="bad-flag")
    assert (run.wait(), len(run.reports), run.reports[0]["key"]) == (2, 1, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stopping_a_warm_start_is_no_failure(good, number):
    run = good.start_toy(fault="hang")
    run.says("toy: hanging")
    run.stop(number)
    assert run.outcomes == ["skipped interrupted"]


def test_a_hang_that_the_cold_retry_shares_blames_no_cache(site):
    site.set_policy(limits={"hangSeconds": 1})
    site.toy()
    run = site.start_toy(fault="hang", fault_on="always")
    run.until(lambda: run.log.count("toy: hanging") == 2)
    run.stop()
    assert run.outcomes == ["failed warm-hang", "skipped interrupted"]
    assert site.evidence() == ["published"]
    assert site.toy().outcomes == ["trial trial-passed"]


def test_a_compile_failure_publishes_nothing_and_says_that_no_cache_is_at_fault(site):
    run = site.toy(fault="compile-failure", fault_on="cold", error="no lowering for aten.frobnicate")
    assert run.outcomes == ["failed compile-failure"]
    assert "compile failure, not a cache fault: RuntimeError at " in run.log
    assert site.entries() == []


def test_a_cold_start_with_a_bad_answer_is_not_published(site):
    assert site.toy(fault="nan", fault_on="cold").outcomes == ["miss no-entry"]
    assert site.entries() == []
