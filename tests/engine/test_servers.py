"""The toy as a server: each engine's adapter, the probe, the gate before the port opens, and headless pods."""

import pytest

from harness.engines import is_open
from harness.runs import completion
from harness.tools import free_port

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_engine")]
RIGHT = -1.5


def serve(site, **settings):
    run = site.start_server(**settings)
    run.report()
    assert run.until(lambda: completion(run.port)) == RIGHT - settings.get("weights", 0)
    run.stop()
    return run


def test_a_server_misses_is_tried_and_hits_with_its_answer_compared(site):
    runs = [serve(site) for _ in range(3)]
    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["hit validated"]]
    gate = {"vllm": "serve_http", "sglang": "lifespan"}[site.engine]
    assert (runs[2].reports[0]["proof"], runs[2].reports[0]["reached"][-1]) == ("compared", gate)
    assert site.entry().view(0).engine == site.engine
    assert "could not" not in runs[2].log


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"fault": "wrong"}, "for a short prompt"),
        ({"fault": "long-prompts"}, "for a prompt of 2032 tokens"),
        ({"fault": "one-length"}, "for a batch of 8"),
        ({"fault": "batches"}, "for a batch of 64"),
        ({"fault": "no-tokens"}, "the answer is empty"),
        ({"fault": "wrong", "runner": "pooling"}, "the embedding differs"),
    ],
)
def test_the_port_of_a_bad_cache_never_opens(site, settings, named):
    serve(site, **settings)
    run = site.start_server(**settings)
    run.until(lambda: is_open("127.0.0.1", run.port), pause=0.001)
    assert (run.report()["reason"], completion(run.port)) == ("wrong-answer", RIGHT)
    assert named in run.reports[0]["message"]
    assert run.report(2)["reason"] == "cold-retry"
    assert [each["restored"] for each in run.served] == [False]
    run.until(lambda: "quarantined" in site.evidence())


@pytest.mark.parametrize(("fault", "proof"), [("no-tokens", "warm-up"), ("random", "answered")])
@pytest.mark.thorough
def test_an_engine_with_no_tokens_or_no_repeatable_ones_is_not_ended(site, fault, proof):
    for expected in ("miss no-entry", "trial trial-passed", "hit validated"):
        run = site.start_server(fault=fault, fault_on="always")
        run.until(lambda run=run: run.served and run.reports), run.stop()
        assert (run.outcomes, run.reports[0]["proof"]) == ([expected], proof)


@pytest.mark.thorough
def test_a_fine_tune_is_not_ended_for_a_candidate_but_compiles_and_gives_the_next_one_its_reference(site):
    serve(site)
    run = serve(site, weights=2)
    assert (run.outcomes, run.served[0]["loaded"], site.state()) == (["miss no-reference"], 0, "Candidate")
    assert [serve(site, weights=weights).reports[0]["proof"] for weights in (2, 0, 1)] == [
        "compared",
        "compared",
        "answered",
    ]
    assert site.evidence() == ["published", "validated"]


def test_an_engine_that_the_wide_probe_crashes_serves_at_its_next_start_and_at_later_ones(site):
    crashing = {"fault": "sampling-crash", "fault_on": "always"}
    run = site.start_server(**crashing)
    assert run.until(lambda: completion(run.port)) == RIGHT
    run.report(2), run.stop()
    assert run.outcomes == ["failed probe-failure", "miss no-entry"]
    assert (serve(site, **crashing).outcomes, site.entries()) == (["miss no-entry"], [])


def test_a_start_that_may_not_publish_is_not_asked_widely(site):
    site.set_policy(mode="ReadOnly")
    assert serve(site, fault="sampling-crash", fault_on="always").outcomes == ["miss no-entry"]


@pytest.mark.thorough
def test_loading_weights_for_longer_than_the_hang_limit_is_no_hang(site):
    site.set_policy(limits={"hangSeconds": 1})
    serve(site)
    assert serve(site, weights_seconds=2.5).outcomes == ["trial trial-passed"]


@pytest.mark.thorough
def test_a_leader_and_its_headless_worker_each_hit_a_cache_of_their_own(site):
    seen = []
    for _ in range(3):
        pods, address = [], f"127.0.0.1:{free_port()}"
        for rank in range(2):
            site.workdir = site.folder / f"pod-{rank}"
            pods.append(site.start_server(nodes=2, node_rank=rank, leader=address))
        seen.append([pod.report()["outcome"] for pod in pods])
        assert pods[0].until(lambda pods=pods: completion(pods[0].port)) == RIGHT
        for pod in pods:  # As a scheduler stops a job.
            pod.process.terminate()
        pods[0].wait(), pods[1].wait()
    assert seen == [["miss", "miss"], ["trial", "trial"], ["hit", "hit"]]
    assert [pod.reports[0]["proof"] for pod in pods] == ["compared", "warm-up"]
    assert sorted(entry.record.factors["place.first_rank"] for entry in site.entries()) == ["0", "1"]
