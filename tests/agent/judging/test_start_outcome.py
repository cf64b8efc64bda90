"""How a start is judged, in the cases that a real engine cannot be made to show on demand."""

import pytest
from msgspec.structs import replace

from tests.agent import samples
from warmstart.model.messages import Grant, Offer, PublisherInfo
from warmstart.reasons import Reason
from warmstart_agent.hook_messages import Observed
from warmstart_agent.judging.start_outcome import StartContext, is_over, judge, publisher_info
from warmstart_agent.state import Plan
from warmstart_hook import messages

KEY, ID = "0" * 64, "1" * 16
OFFER = Offer(KEY, ID, PublisherInfo(KEY), validated=False)
COLD = Plan(ID, {"a": "b"}, Grant(KEY, Reason.NO_ENTRY), samples.engine())
TRIAL = replace(COLD, grant=Grant(KEY, Reason.TRIAL_PASSED, offer=OFFER), staged=True)
DEAD = Observed(False, [samples.joined()], samples.applied(restored=True), warming=[9.0])
WARM = replace(DEAD, alive=True, warm=[samples.warmed_up()])
SERVER = StartContext(11, has_server=True)
BATCH = StartContext(12)
SHORT_OF_MEMORY = StartContext(11, out_of_memory=True)


def answering(logprob, **more):
    return replace(WARM, probe=samples.probe(answers=[[{"token": "t", "top": {"t": logprob}}]], **more))


@pytest.mark.parametrize(
    ("seen", "context", "reason", "proven"),
    [
        (WARM, BATCH, "trial-passed", True),
        (replace(WARM, alive=False), BATCH, "trial-passed", True),
        (replace(WARM, alive=False, fault="Bus error"), BATCH, "warm-crash", False),
        (replace(WARM, alive=False), SERVER, "warm-crash", False),
        (WARM, replace(SERVER, now=1000), "probe-inconclusive", False),
        (replace(WARM, probe=samples.probe(result="inconclusive", answers=[])), SERVER, "probe-inconclusive", False),
        (replace(WARM, probe=samples.probe(result="failed", answers=[])), SERVER, "wrong-answer", False),
        (
            replace(WARM, probe=samples.probe(result="failed", answers=[])),
            replace(SERVER, stopping=True),
            "interrupted",
            False,
        ),
        (DEAD, SHORT_OF_MEMORY, "out-of-memory", False),
        (
            replace(DEAD, joined=2 * [samples.joined()], errors=[samples.error(trace="peer left")]),
            SHORT_OF_MEMORY,
            "out-of-memory",
            False,
        ),
        (replace(DEAD, errors=[samples.error(trace="KeyError")]), SHORT_OF_MEMORY, "warm-crash", False),
        (replace(DEAD, fault="Bus error"), SHORT_OF_MEMORY, "warm-crash", False),
    ],
)
def test_a_trial_is_judged_by_what_was_seen(seen, context, reason, proven):
    assert is_over(TRIAL, seen, context)
    report = judge(TRIAL, seen, context, [])
    assert (report.reason, report.proven) == (reason, proven)


@pytest.mark.parametrize(
    ("file", "seen", "reason"),
    [
        (messages.WARMED_UP, replace(WARM, warm=[]), "agent-error"),
        (messages.PROBE_RESULT, WARM, "agent-error"),
        (messages.JOINED, replace(answering(-1.0), joined=[]), "agent-error"),
        (messages.JOINED, replace(answering(None), joined=[]), "wrong-answer"),
        (messages.JOINED, replace(DEAD, joined=[]), "warm-crash"),
        (messages.WORKER_ERROR, replace(DEAD, alive=True), "warm-crash"),
    ],
)
def test_an_invalid_message_is_named_and_proves_nothing_and_hides_no_failure(file, seen, reason):
    seen = replace(seen, invalid={file.name: "the message is invalid"})
    assert is_over(TRIAL, seen, SERVER)
    report = judge(TRIAL, seen, SERVER, [])
    assert (report.reason, report.proven) == (reason, False)
    assert "the message is invalid" in report.message()


def test_a_start_waits_for_its_slowest_worker_and_for_its_probe():
    assert not is_over(TRIAL, replace(WARM, joined=2 * [samples.joined()]), replace(BATCH, now=1000))
    assert not is_over(TRIAL, WARM, replace(SERVER, now=100))


@pytest.mark.parametrize(("cold_answer", "convicts"), [(-1.0, True), (-5.0, True), (-9.0, False)])
def test_a_differing_answer_convicts_unless_the_cold_retry_gives_it_too(cold_answer, convicts):
    build = publisher_info(judge(COLD, answering(-1.0), SERVER, []), answering(-1.0), None)
    trial = replace(TRIAL, grant=replace(TRIAL.grant, offer=replace(OFFER, build=build)))
    retry = replace(COLD, suspect=judge(trial, answering(-9.0), SERVER, []).failure)
    assert judge(retry, answering(cold_answer), SERVER, []).convicts is convicts


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [(None, None, "wrong-answer"), (None, -1.0, "probe-inconclusive"), (-1.0, None, "probe-inconclusive")],
)
def test_only_an_answer_that_is_wrong_twice_fails_a_start(first, second, reason):
    seen = answering(first, repeated=answering(second).probe["answers"])
    assert judge(TRIAL, seen, SERVER, []).reason == reason


@pytest.mark.parametrize(
    ("was_read", "reason"), [(False, "early-failure"), (None, "early-failure"), (True, "warm-crash")]
)
def test_a_failure_before_the_warm_up_is_the_cache_s_only_if_that_was_read(was_read, reason):
    assert judge(TRIAL, replace(DEAD, warming=[]), replace(SERVER, cache_was_read=was_read), []).reason == reason


def test_running_out_of_gpu_memory_in_the_compiler_is_no_compile_failure():
    seen = replace(DEAD, errors=[samples.error(in_compiler=True, out_of_memory=True)])
    assert judge(COLD, seen, SERVER, []).reason == "cold-failure"
    seen = replace(DEAD, errors=[samples.error(in_compiler=True, trace="except OutOfMemoryError:")])
    assert judge(COLD, seen, SERVER, []).reason == "compile-failure"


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
    trial, cold = (replace(plan, engine=samples.engine(missing)) for plan in (TRIAL, COLD))
    assert is_over(trial, seen, context)
    reports = [judge(plan, seen, context, []) for plan in (trial, cold)]
    assert [(each.reason, each.proven, each.proof) for each in reports] == [
        ("probe-inconclusive", False, ""),
        ("no-entry", False, ""),
    ]
    assert all(named in each.message() for each in reports)


def test_a_server_that_could_not_be_announced_is_still_awaited_and_its_probe_counts():
    plan = replace(TRIAL, engine=samples.engine(["validate_parsed_serve_args", "setup_server"]))
    assert not is_over(plan, WARM, replace(BATCH, now=100))
    assert judge(plan, answering(-1.0), BATCH, []).proven


def test_where_each_rank_has_its_own_server_the_start_waits_for_all_of_them():
    both = replace(WARM, joined=[samples.joined(data_parallel_rank=rank) for rank in (2, 3)], warm=2 * WARM.warm)
    assert not is_over(TRIAL, replace(both, probe=samples.probe(ranks=[3])), SERVER)
    assert is_over(TRIAL, replace(both, probe=samples.probe(ranks=[3, 2])), SERVER)


@pytest.mark.parametrize(
    ("change", "reason", "proof"),
    [
        ({}, "wrong-answer", ""),
        ({"warm": [samples.warmed_up(weights="tuned")]}, "trial-passed", "answered"),
        ({"warm": [samples.warmed_up(weights="")]}, "trial-passed", "answered"),
        ({"warm": [samples.warmed_up(reached=["init_device"])]}, "trial-passed", "answered"),
        ({"probe": answering(-9.0, prompt_tokens=[1, 2]).probe}, "trial-passed", "answered"),
        (
            {"probe": samples.probe(result="unsupported", answers=[], detail="it has no such route")},
            "trial-passed",
            "warm-up",
        ),
    ],
)
def test_answers_are_compared_only_for_the_same_weights_and_question_and_the_start_says_if_not(change, reason, proof):
    build = publisher_info(judge(COLD, answering(-1.0), SERVER, []), answering(-1.0), None)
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
    seen = replace(WARM, warm=[samples.warmed_up(loaded=loaded, found=found, compiled=compiled)])
    assert judge(replace(TRIAL, grant=replace(TRIAL.grant, offer=offer)), seen, BATCH, []).outcome == outcome
