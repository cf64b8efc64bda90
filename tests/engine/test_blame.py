"""What goes wrong for other causes never costs a good entry anything."""

import signal

import pytest

from harness.runs import PROGRAM, Site, stages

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


def test_a_failure_before_the_weights_costs_a_cold_start_and_no_strike(good):
    for _ in range(3):
        run = good.toy(fault="bad-model", fault_on="restored")
        assert (run.wait(), run.outcomes) == (0, ["failed early-failure", "miss cold-retry"])
    assert "FileNotFoundError at __main__:" in run.reports[0]["message"]
    assert good.toy().outcomes == ["hit validated"]


def test_a_candidate_is_replaced_for_that_and_counts_as_no_quarantine(site):
    site.toy()
    assert site.toy(fault="bad-model", fault_on="restored").outcomes == ["failed early-failure", "miss cold-retry"]
    assert (site.evidence(), site.record().quarantines) == (["published", "discarded", "published"], 0)


def test_a_wrong_answer_that_the_cold_retry_shares_blames_no_cache(good):
    run = good.toy(fault="nan", fault_on="always")
    assert run.outcomes == ["failed wrong-answer", "miss cold-retry"]
    assert "answer is bad even without a cache" in run.reports[1]["message"]


def test_a_broken_rollout_that_never_reaches_a_worker_blames_no_cache(good):
    run = good.toy(fault="bad-flag")
    assert (run.wait(), len(run.reports), run.reports[0]["key"]) == (2, 1, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.thorough
def test_stopping_a_warm_start_is_no_failure_but_the_next_start_is_cold(site, number):
    site.validate_toy()
    run = site.start_toy(fault="hang")
    run.says("toy: hanging")
    run.stop(number)
    assert run.outcomes == ["skipped interrupted"]
    assert [site.toy().outcomes for _ in range(2)] == [["miss cold-retry"], ["hit validated"]]


def test_a_cold_retry_that_is_stopped_blames_nothing_and_the_next_start_takes_its_place(site):
    site.set_policy(limits={"hangSeconds": 1})
    site.toy()
    run = site.start_toy(fault="hang", fault_on="always")
    run.until(lambda: run.log.count("toy: hanging") == 2)
    run.stop()
    assert (run.outcomes, site.evidence()) == (["failed warm-hang", "skipped interrupted"], ["published"])
    assert site.toy().outcomes == ["miss cold-retry"]


def test_on_a_store_that_may_not_be_written_a_bad_cache_costs_one_start(site):
    site.validate_program()
    site.set_policy(mode="ReadOnly")
    runs = []
    for _ in range(3):
        runs.append(site.start(PROGRAM, stages({"during": "start.restored and os._exit(9)"}), retry=False))
        runs[-1].wait()
    assert [run.outcomes for run in runs] == [["failed warm-crash"], ["miss cold-retry"], ["miss cold-retry"]]


def test_a_compile_failure_publishes_nothing_and_says_that_no_cache_is_at_fault(site):
    run = site.toy(fault="compile-failure", fault_on="cold", error="no lowering for aten.frobnicate")
    assert run.outcomes == ["failed compile-failure"]
    assert "compile failure, not a cache fault: RuntimeError at " in run.log
    assert site.entries() == []


def test_a_cold_start_with_a_bad_answer_is_not_published(site):
    assert site.toy(fault="nan", fault_on="cold").outcomes == ["miss no-entry"]
    assert site.entries() == []
