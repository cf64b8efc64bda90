"""An entry's life under `warmstart run`, with the toy engine and the real hook, agent and store."""

import json
import time

import pytest

from harness.runs import Site
from harness.tools import eventually

pytestmark = pytest.mark.slow
RIGHT = [-1.5, -1.5]


def test_a_cache_is_published_tried_and_then_hit(site):
    runs, states = [], []
    for _ in range(3):
        runs.append(site.toy())
        states.append(site.state())
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    assert states == ["Candidate", "Validated", "Validated"]
    assert [(run.served[0]["compiled"], run.served[0]["answer"]) for run in runs] == [
        (1, RIGHT),
        (0, RIGHT),
        (0, RIGHT),
    ]


@pytest.mark.parametrize(
    ("fault", "reason", "trace"),
    [
        ("crash", "warm-crash", "RuntimeError at __main__:"),
        ("segfault", "warm-crash", "Segmentation fault"),
        ("hang", "warm-hang", "in suffer"),
        ("wrong", "wrong-answer", "differs from a cold start's"),
        ("nan", "wrong-answer", "not finite"),
    ],
)
@pytest.mark.thorough
def test_a_bad_candidate_costs_one_failed_start_and_is_quarantined(site, fault, reason, trace):
    site.set_policy(limits={"hangSeconds": 1} if fault == "hang" else {})
    site.toy()
    bad = site.record().candidate.id
    run = site.toy(fault=fault)
    assert run.outcomes == [f"failed {reason}", "miss cold-retry"]
    assert trace in run.reports[0]["error"]
    assert [(served["restored"], served["answer"]) for served in run.served] == [(False, RIGHT)]
    assert run.wait() == 0
    assert site.evidence() == ["published", "strike", "quarantined", "published"]
    assert site.record().candidate.id != bad


@pytest.mark.thorough
def test_a_key_whose_caches_all_fail_is_reduced_then_uncacheable_until_released(site):
    broken = {"fault": "crash", "fault_on": "restored"}
    site.toy()
    reduced = []
    for _ in range(3):
        reduced.append(site.record().candidate.reduced)
        assert site.toy(**broken).outcomes == ["failed warm-crash", "miss cold-retry"]
    assert reduced == [False, False, True]
    assert site.state() == "Uncacheable"
    assert site.toy(**broken).outcomes == ["miss uncacheable"]
    assert site.evidence().count("published") == 3

    assert site.command("release", site.entry().key).returncode == 0
    site.validate_toy()
    assert not site.record().validated.reduced


def test_without_torch_compile_the_other_kernels_still_hit(site):
    runs = [site.toy(fault="crash") for _ in range(5)]
    assert [run.outcomes for run in runs[3:]] == [["trial trial-passed"], ["partial reduced-cache"]]
    assert (
        "it compiled 1 graph, 1 file of torch.compile." in runs[4].reports[0]["message"]
    )  # The model, not the helper.
    assert site.evidence().count("published") == 3


def test_a_validated_cache_goes_after_two_strikes_though_it_worked_between(site):
    site.validate_toy()
    validated = site.record().validated.id
    site.toy(fault="crash")
    assert site.toy().outcomes == ["hit validated"]
    assert site.record().validated.id == validated
    site.toy(fault="crash")
    assert site.record().find(validated) is None
    assert site.evidence().count("strike") == 2


def test_a_cache_that_the_engine_does_not_load_is_no_hit_and_is_never_validated(site):
    site.toy()
    assert site.toy(fault="ignore-cache").outcomes == ["unused not-loaded"]
    assert (site.state(), site.evidence()) == ("Candidate", ["published"])
    assert site.toy().outcomes == ["trial trial-passed"]


def test_a_person_s_quarantine_holds_until_it_is_released(site):
    site.validate_toy()
    key = site.entry().key
    assert site.command("quarantine", key).returncode == 0
    assert site.toy().outcomes == ["miss quarantined"]
    assert site.evidence().count("published") == 1
    assert site.command("release", key).returncode == 0
    assert site.toy().outcomes == ["hit validated"]


def test_a_damaged_object_is_found_by_verify_never_loaded_and_replaced(site):
    site.validate_toy()
    assert site.command("verify").returncode == 0
    pack = max(site.folder.glob("store/v1/*/data/*/*/*"), key=lambda path: path.stat().st_size)
    pack.write_bytes(pack.read_bytes()[:-1])
    assert site.command("verify").returncode != 0
    run = site.toy()
    assert run.outcomes == ["miss damaged-object"]
    assert pack.name in run.reports[0]["message"]
    assert not run.served[0]["restored"]
    assert site.toy().outcomes == ["trial trial-passed"]


@pytest.mark.parametrize("fault", ["", "crash"])
@pytest.mark.thorough
def test_kernels_compiled_under_traffic_become_a_generation_that_needs_its_own_trial(tmp_path, fault):
    with Site(tmp_path, growthSeconds=1) as site:
        site.validate_toy()
        first = site.record().validated
        serving = site.start_toy(grow=tmp_path)
        grown = eventually(lambda: site.record().candidate)
        serving.stop()
        assert (site.record().validated, grown.files) == (first, first.files + 1)

        site.toy(fault=fault)
        assert site.record().validated.id == (first.id if fault else grown.id)
        assert site.toy().outcomes == ["hit validated"]


def test_a_key_that_never_repeats_stops_publishing_and_names_the_factor(site):
    runs = [site.toy(model="random") for _ in range(5)]
    assert len(site.entries()) == 3
    assert "varying in config.model" in runs[-1].log


def test_an_ignored_factor_keeps_the_key(site):
    site.set_policy(ignoreFactors=["config.model"])
    site.validate_toy(model="random")


def test_a_miss_names_the_factor_that_differs(site):
    site.toy(role="prefill")
    (report,) = site.toy(role="decode").reports
    assert report["differences"] == [{"factor": "role.name", "theirs": "prefill", "ours": "decode"}]


def test_other_weights_share_a_validated_cache_though_they_answer_otherwise(site):
    site.validate_toy()
    run = site.toy(weights=3)
    assert (run.outcomes, run.served[0]["answer"][0]) == (["hit validated"], -4.5)


def test_a_program_that_names_other_weights_before_its_warm_up_is_not_ended_for_a_candidate(site):
    runs = [site.program(WEIGHTS=weights, EARLY_WEIGHTS=weights) for weights in "abb"]
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["miss no-reference"], ["trial trial-passed"]]


@pytest.mark.parametrize("fault", ["", "wrong"])
def test_other_weights_test_a_candidate_against_a_cold_start_of_their_own(site, fault):
    site.toy()
    run = site.toy(weights=3, fault=fault)
    assert (run.outcomes, [each["answer"][0] for each in run.served]) == (
        ["failed unchecked", "miss cold-retry"],
        [-4.5],
    )
    assert ("quarantined" in site.evidence()) == bool(fault)
    assert site.toy(weights=3).outcomes == ["trial trial-passed"]


@pytest.mark.thorough
def test_the_workers_of_a_pod_share_one_decision(site):
    runs = [site.toy(workers=4) for _ in range(3)]
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    assert site.record().validated.files == 8


@pytest.mark.parametrize(("fault", "reason"), [("crash", "warm-crash"), ("wrong", "wrong-answer")])
@pytest.mark.thorough
def test_one_bad_worker_fails_the_start_of_all(site, fault, reason):
    site.toy(workers=3)
    assert site.toy(workers=3, fault=fault, fault_rank=2).outcomes == [f"failed {reason}", "miss cold-retry"]
    assert "quarantined" in site.evidence()


@pytest.mark.parametrize("device", ["tpu", "cuda"])
def test_an_accelerator_that_cannot_be_identified_is_skipped_and_keeps_its_own_folders(site, tmp_path, device):
    own = tmp_path / "own"
    run = site.toy(device=device, CUDA_VISIBLE_DEVICES="", TRITON_CACHE_DIR=own)
    assert run.outcomes == ["skipped unknown-accelerator"]
    assert run.served[0]["answer"] == RIGHT
    assert [path.name for path in own.rglob("*.cubin")] == ["rank_0.cubin"]
    assert json.loads(site.command("ls").stdout) == []


@pytest.mark.thorough
def test_the_publisher_of_a_reduced_cache_does_not_take_what_it_withheld_for_new_kernels(tmp_path):
    with Site(tmp_path, growthSeconds=1) as site:
        site.toy()
        site.toy(fault="crash")
        publisher = site.start_toy(fault="crash")
        publisher.says("publishing: published")
        assert site.record().candidate.reduced
        time.sleep(2.5)  # It looks for new kernels twice.
        publisher.stop()
        assert publisher.log.count("publishing:") == 1
