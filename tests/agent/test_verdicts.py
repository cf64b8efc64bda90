"""How a start is judged, in the cases that a real engine cannot be made to show on demand."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.support.runs import TOY
from tests.support.tools import eventually
from warmstart.model.answers import Step
from warmstart.model.messages import Grant, Offer, PublisherInfo, Suspect
from warmstart.reasons import Reason
from warmstart_agent import agent
from warmstart_agent.hook_messages import Applied, Error, Joined, Observed, Probe, Warm
from warmstart_agent.journal import Plan
from warmstart_agent.judging.start_outcome import StartContext, build_of, is_over, judge

KEY, ID = "0" * 64, "1" * 16
COLD = Plan(ID, {"a": "b"}, Grant(KEY, Reason.NO_ENTRY))
TRIAL = Plan(
    ID, {"a": "b"}, Grant(KEY, Reason.TRIAL_PASSED, offer=Offer(KEY, ID, PublisherInfo(KEY), False)), staged=True
)
WARM = Observed(True, [Joined()], Applied(0, True), [Warm(10, 0, 1, 1, 0, "weights")])
DEAD = Observed(False, [Joined()], Applied(0, True))
SERVER = StartContext(11, has_server=True)
BATCH = StartContext(12)
SHORT_OF_MEMORY = StartContext(11, out_of_memory=True)


def answering(logprob):
    return replace(WARM, probe=Probe(11, "answered", answers=[[Step("t", {"t": logprob})]]))


@pytest.mark.parametrize(
    ("seen", "context", "reason", "proven"),
    [
        (WARM, BATCH, "trial-passed", True),
        (replace(WARM, alive=False), BATCH, "trial-passed", True),
        (replace(WARM, alive=False, fault="Bus error"), BATCH, "warm-crash", False),
        (replace(WARM, alive=False), SERVER, "warm-crash", False),
        (WARM, replace(SERVER, now=1000), "probe-inconclusive", False),
        (replace(WARM, probe=Probe(11, "inconclusive")), SERVER, "probe-inconclusive", False),
        (replace(WARM, probe=Probe(11, "broken")), SERVER, "wrong-answer", False),
        (replace(WARM, probe=Probe(11, "broken")), replace(SERVER, stopping=True), "interrupted", False),
        (DEAD, SHORT_OF_MEMORY, "out-of-memory", False),
        (
            replace(DEAD, joined=2 * [Joined()], errors=[Error(1, "peer left", False)]),
            SHORT_OF_MEMORY,
            "out-of-memory",
            False,
        ),
        (replace(DEAD, errors=[Error(1, "KeyError", False)]), SHORT_OF_MEMORY, "warm-crash", False),
        (replace(DEAD, fault="Bus error"), SHORT_OF_MEMORY, "warm-crash", False),
    ],
)
def test_a_trial_is_judged_by_what_was_seen(seen, context, reason, proven):
    assert is_over(TRIAL, seen, context)
    report = judge(TRIAL, seen, context, [])
    assert (report.reason, report.proven) == (reason, proven)


def test_a_start_waits_for_its_slowest_worker_and_for_its_probe():
    assert not is_over(TRIAL, replace(WARM, joined=2 * [Joined()]), replace(BATCH, now=1000))
    assert not is_over(TRIAL, WARM, replace(SERVER, now=100))


@pytest.mark.parametrize(("cold_answer", "convicts"), [(-1.0, True), (-9.0, False)])
def test_a_differing_answer_convicts_only_if_the_cold_retry_sides_with_the_publisher(cold_answer, convicts):
    published = build_of(judge(COLD, answering(-1.0), SERVER, []), answering(-1.0), None)
    retry = replace(COLD, suspect=Suspect(ID, KEY, ID, Reason.WRONG_ANSWER, contradicted=published))
    assert judge(retry, answering(cold_answer), SERVER, []).convicts is convicts


def test_running_out_of_gpu_memory_in_the_compiler_is_no_compile_failure():
    seen = replace(DEAD, errors=[Error(1, "OutOfMemoryError: CUDA out of memory", True)])
    assert judge(COLD, seen, SERVER, []).reason == "cold-failure"


@pytest.mark.slow
def test_an_out_of_memory_kill_blames_no_cache(site, request, monkeypatch):
    """The SIGKILL is real. The kernel's count of its victims is a fake."""
    site.validate_toy()
    bench, before = request.getfixturevalue("bench"), site.record()
    settings = {"WARMSTART_DIR": str(bench.workspace.path), "PYTHONPATH": str(bench.workspace.path / "hook")}

    def start(**more):
        return site.spawn(TOY, {**settings, **more})

    def step_until(check):
        eventually(lambda: bench.agent.step() or check(), pause=0.01)

    engine = start(TOY_FAULT="hang")
    step_until(lambda: "toy: hanging" in engine.log)
    monkeypatch.setattr(agent, "_out_of_memory_kills", lambda: "one more")
    engine.kill()
    step_until(lambda: bench.reports)
    start()
    step_until(lambda: len(bench.reports) == 2)
    assert [(report.reason, report.convicts) for report in bench.reports] == [
        ("out-of-memory", False),
        ("cold-retry", False),
    ]
    assert site.record() == before


def test_the_sidecar_loads_neither_boto3_nor_kopf():
    code = "import sys, warmstart_agent.__main__; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "warmstart_agent" in loaded
    assert not loaded & {"boto3", "botocore", "kopf", "kubernetes", "aiohttp", "cryptography", "torch"}


@pytest.mark.parametrize(
    ("missing", "seen", "context", "named"),
    [
        (["serve_http"], WARM, replace(SERVER, now=12), "vLLM 9.9 lacks the patch point serve_http"),
        ([], WARM, replace(SERVER, now=1000), "vLLM 9.9 never reached serve_http"),
        (["validate_parsed_serve_args", "setup_server"], WARM, replace(BATCH, now=1000), "args and setup_server"),
        ([], replace(answering(-1.0), warm=[]), replace(SERVER, now=1000), "never reached compile_or_warm_up_model"),
    ],
)
def test_without_a_patch_point_a_start_names_it_and_proves_nothing(missing, seen, context, named):
    trial, cold = (replace(plan, release="9.9", missing=missing) for plan in (TRIAL, COLD))
    assert is_over(trial, seen, context)
    reports = [judge(plan, seen, context, []) for plan in (trial, cold)]
    assert [(each.reason, each.proven, each.proof) for each in reports] == [
        ("probe-inconclusive", False, ""),
        ("no-entry", False, ""),
    ]
    assert all(named in each.message() for each in reports)


def test_a_server_that_could_not_be_announced_is_still_awaited_and_its_probe_counts():
    plan = replace(TRIAL, missing=["validate_parsed_serve_args", "setup_server"])
    assert not is_over(plan, WARM, replace(BATCH, now=100))
    assert judge(plan, answering(-1.0), BATCH, []).proven


def test_where_each_rank_has_its_own_server_the_start_waits_for_all_of_them():
    both = replace(WARM, joined=[Joined(rank=2), Joined(rank=3)], warm=2 * WARM.warm)
    assert not is_over(TRIAL, replace(both, probe=replace(answering(-1.0).probe, ranks=[3])), SERVER)
    assert is_over(TRIAL, replace(both, probe=replace(answering(-1.0).probe, ranks=[3, 2])), SERVER)


@pytest.mark.parametrize(
    ("change", "reason", "proof"),
    [
        ({}, "wrong-answer", ""),
        ({"warm": [replace(WARM.warm[0], weights="tuned")]}, "trial-passed", "answered"),
        ({"warm": [replace(WARM.warm[0], weights="")]}, "trial-passed", "answered"),
        ({"warm": [replace(WARM.warm[0], reached=["init_device"])]}, "trial-passed", "answered"),
        ({"probe": replace(answering(-9.0).probe, prompt=[1, 2])}, "trial-passed", "answered"),
        ({"probe": Probe(11, "absent", "it has no such route")}, "trial-passed", "warm-up"),
    ],
)
def test_answers_are_compared_only_for_the_same_weights_and_question_and_the_start_says_if_not(change, reason, proof):
    build = build_of(judge(COLD, answering(-1.0), SERVER, []), answering(-1.0), None)
    plan = replace(TRIAL, grant=replace(TRIAL.grant, offer=replace(TRIAL.grant.offer, build=build)))
    report = judge(plan, replace(answering(-9.0), **change), SERVER, [])
    assert (report.reason, report.proof) == (reason, proof)
    assert bool(report.proof_detail) == bool(proof)
    assert report.proof_detail in report.message()


@pytest.mark.parametrize(
    ("loaded", "found", "compiled", "outcome"),
    [(0, 33, 0, "hit"), (1, 0, 0, "hit"), (0, 33, 1, "partial"), (1, 0, 3, "partial"), (0, 30, 3, "unused")],
)
def test_graphs_that_equal_layers_find_in_each_other_are_no_use_of_the_cache(loaded, found, compiled, outcome):
    """The cold start compiled 3 graphs for 33 pieces."""
    offer = Offer(KEY, ID, PublisherInfo(KEY, graphs=3), validated=True)
    seen = replace(WARM, warm=[replace(WARM.warm[0], loaded=loaded, found=found, compiled=compiled)])
    assert judge(replace(TRIAL, grant=replace(TRIAL.grant, offer=offer)), seen, BATCH, []).outcome == outcome
