"""How a start is judged, in the cases that a real engine cannot be made to show on demand."""

import pytest
from msgspec.structs import replace

from tests.agent import samples
from warmstart.model.answers import Reference, Step
from warmstart.model.messages import Grant, Loan, Offer, PublisherInfo
from warmstart.reasons import Reason
from warmstart_agent.check.start_outcome import StartContext, is_over, judge, publisher_info, verdict_of
from warmstart_agent.pod.hook_messages import Observed
from warmstart_agent.pod.state import Plan
from warmstart_hook import messages

KEY, ID = "0" * 64, "1" * 16
OFFER = Offer(KEY, ID, PublisherInfo(KEY), validated=False)
COLD = Plan(ID, {"a": "b"}, Grant(KEY, Reason.NO_ENTRY), samples.engine())
TRIAL = replace(COLD, grant=Grant(KEY, Reason.TRIAL_PASSED, offer=OFFER), staged=True)
DEAD = Observed(False, [samples.joined()], samples.applied(restored=True), warming=[9.0])
WARM = replace(DEAD, alive=True, warm=[samples.warmed_up()])
SERVER = StartContext(11, has_server=True, inspection=samples.inspection())
BATCH = StartContext(12)
SHORT_OF_MEMORY = StartContext(11, out_of_memory=True)


def is_proven(report):
    return getattr(report, "proven", False)


def answering(logprob, *others, **more):
    return replace(WARM, probe=samples.probe(waves=[samples.wave(logprob), *others], **more))


def trial_of(seen, *, validated=False, **changes):
    """A plan for the generation that a cold start with those answers has published."""
    build = replace(publisher_info(COLD, judge(COLD, seen, SERVER, []), seen), **changes)
    return replace(TRIAL, grant=replace(TRIAL.grant, offer=replace(OFFER, build=build, validated=validated)))


@pytest.mark.parametrize(
    ("seen", "context", "reason", "proven"),
    [
        (WARM, BATCH, "trial-passed", True),
        (replace(WARM, alive=False), BATCH, "trial-passed", True),
        (replace(WARM, alive=False, fault="Bus error"), BATCH, "warm-crash", False),
        (replace(WARM, alive=False), SERVER, "warm-crash", False),
        (WARM, replace(SERVER, now=1000), "probe-inconclusive", False),
        (replace(WARM, probe=samples.probe(result="inconclusive", waves=[])), SERVER, "unchecked", False),
        (replace(WARM, probe=samples.probe(result="failed", waves=[])), SERVER, "wrong-answer", False),
        (
            replace(WARM, probe=samples.probe(result="failed", waves=[])),
            replace(SERVER, stopping=True),
            "interrupted",
            False,
        ),
        (DEAD, SHORT_OF_MEMORY, "out-of-memory", False),
        (
            replace(DEAD, joined=2 * [samples.joined()], errors=[samples.error(kind="peer left")]),
            SHORT_OF_MEMORY,
            "out-of-memory",
            False,
        ),
        (replace(DEAD, errors=[samples.error(kind="KeyError")]), SHORT_OF_MEMORY, "warm-crash", False),
        (replace(DEAD, fault="Bus error"), SHORT_OF_MEMORY, "warm-crash", False),
    ],
)
def test_a_trial_is_judged_by_what_was_seen(seen, context, reason, proven):
    assert is_over(TRIAL, seen, context)
    report = judge(TRIAL, seen, context, [])
    assert (report.reason, is_proven(report)) == (reason, proven)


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
    assert (report.reason, is_proven(report)) == (reason, False)
    assert "the message is invalid" in report.message()


def test_a_start_waits_for_its_slowest_worker_and_for_its_probe():
    assert not is_over(TRIAL, replace(WARM, joined=2 * [samples.joined()]), replace(BATCH, now=1000))
    assert not is_over(TRIAL, WARM, replace(SERVER, now=100))


@pytest.mark.parametrize(
    ("cold_answer", "convicts", "is_second"), [(-1.0, True, False), (-5.0, False, True), (-9.0, False, False)]
)
def test_a_differing_answer_convicts_if_the_cold_retry_gives_the_reference_s(cold_answer, convicts, is_second):
    retry = replace(COLD, tested=judge(trial_of(answering(-1.0)), answering(-9.0), SERVER, []).mark)
    report = judge(retry, answering(cold_answer), SERVER, [])
    assert report.convicts is convicts
    assert report.reference == Reference("w", {"a short prompt": [Step("t", {"t": cold_answer})]}, is_second)


def test_once_three_cold_starts_have_differed_answers_are_no_longer_compared():
    plan = trial_of(answering(-1.0))
    for warm, cold in ((-3.0, -5.0), (-7.0, -9.0)):
        retry = replace(COLD, tested=judge(plan, answering(warm), SERVER, []).mark)
        plan = trial_of(answering(-1.0), references=[judge(retry, answering(cold), SERVER, []).reference])
    report = judge(plan, answering(-11.0), SERVER, [])
    assert (report.reason, report.proof) == ("trial-passed", "answered")


@pytest.mark.parametrize(
    ("batch", "reason"),
    [
        ([-1.0] * 7 + [-9.0], "trial-passed"),
        ([-1.0] * 6 + [-9.0] * 2, "wrong-answer"),
        ([-1.0] * 7 + [None], "wrong-answer"),
    ],
)
def test_a_batch_may_have_one_outlier_in_eight_but_no_invalid_answer(batch, reason):
    plan = trial_of(answering(-1.0, samples.wave(*[-1.0] * 8, name="a batch")))
    assert judge(plan, answering(-1.0, samples.wave(*batch, name="a batch")), SERVER, []).reason == reason


@pytest.mark.parametrize("cold", [(-1.0, -5.0), (None, None)], ids=["it varies", "it overflows"])
def test_a_question_that_a_cold_start_does_not_answer_well_and_alike_is_not_held_against_a_trial(cold):
    plan = trial_of(answering(-1.0, samples.wave(*cold, name="long")))
    report = judge(plan, answering(-1.0, samples.wave(None, name="long")), SERVER, [])
    assert (report.reason, report.proof) == ("trial-passed", "compared")


@pytest.mark.parametrize(("answer", "is_published"), [(-1.0, True), (-5.0, False)])
def test_a_start_on_borrowed_kernels_publishes_only_if_it_agrees_with_the_lender_s_cold_start(answer, is_published):
    plan = replace(COLD, staged=True, loan=Loan(trial_of(answering(-1.0), validated=True).grant.offer, "", {}, [], {}))
    report = judge(plan, answering(answer), SERVER, [])
    assert (report.outcome, report.proven, report.reference) == ("miss", is_published, None)
    assert verdict_of(report, answering(answer))["may_serve"]


@pytest.mark.parametrize(
    ("marked", "failed", "is_settled"), [([], [], True), ([], [9.0], True), ([9.0], [9.0], True), ([9.0], [], False)]
)
def test_a_cold_retry_that_fails_settles_a_mark_only_if_it_has_come_as_far(marked, failed, is_settled):
    warm = judge(TRIAL, replace(DEAD, warming=marked), SERVER, [])
    cold = judge(replace(COLD, tested=warm.mark), replace(DEAD, applied=samples.applied(), warming=failed), SERVER, [])
    assert warm.reason == ("warm-crash" if marked else "early-failure")
    assert (cold.tested == warm.mark, cold.mark) == (is_settled, None)


def test_running_out_of_gpu_memory_in_the_compiler_is_no_compile_failure():
    seen = replace(DEAD, errors=[samples.error(in_compiler=True, out_of_memory=True)])
    assert judge(COLD, seen, SERVER, []).reason == "cold-failure"
    seen = replace(DEAD, errors=[samples.error(in_compiler=True, kind="except OutOfMemoryError:")])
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
    assert [(each.reason, is_proven(each)) for each in reports] == [
        ("unchecked" if seen.probe else "probe-inconclusive", False),
        ("no-entry", False),
    ]
    assert all(named in each.message() for each in reports)


def test_a_server_that_could_not_be_announced_is_still_awaited_and_its_probe_counts():
    plan = replace(trial_of(answering(-1.0)), engine=samples.engine(["validate_parsed_serve_args", "setup_server"]))
    assert not is_over(plan, WARM, replace(BATCH, now=100))
    assert judge(plan, answering(-1.0), BATCH, []).proven


def test_where_each_rank_has_its_own_server_the_start_waits_for_all_of_them():
    both = replace(WARM, joined=[samples.joined(data_parallel_rank=rank) for rank in (2, 3)], warm=2 * WARM.warm)
    assert not is_over(TRIAL, replace(both, probe=samples.probe(ranks=[3])), SERVER)
    assert is_over(TRIAL, replace(both, probe=samples.probe(ranks=[3, 2])), SERVER)


@pytest.mark.parametrize(
    ("change", "proof"),
    [
        ({"warm": [samples.warmed_up(weights="tuned")]}, "answered"),
        ({"warm": [samples.warmed_up(weights="")]}, "answered"),
        ({"probe": answering(-1.0, prompts="other tokens").probe}, "answered"),
        ({"probe": samples.probe(result="unsupported", waves=[], detail="it has no such route")}, "warm-up"),
    ],
)
def test_without_a_reference_a_validated_cache_serves_and_says_so_and_a_candidate_does_not_serve(change, proof):
    seen = replace(answering(-1.0), **change)
    hit = judge(trial_of(answering(-1.0), validated=True), seen, SERVER, [])
    assert (hit.reason, hit.proof, bool(hit.proof_detail)) == ("validated", proof, True)
    assert hit.proof_detail in hit.message()
    trial = judge(trial_of(answering(-1.0)), seen, SERVER, [])
    assert (trial.reason, is_proven(trial), verdict_of(trial, seen)["end_engine"]) == ("unchecked", False, True)


@pytest.mark.parametrize(
    ("loaded", "found", "compiled", "outcome"),
    [(0, 33, 0, "hit"), (1, 0, 0, "hit"), (0, 33, 1, "partial"), (1, 0, 3, "partial"), (0, 30, 3, "unused")],
)
def test_graphs_that_equal_layers_find_in_each_other_are_no_use_of_the_cache(loaded, found, compiled, outcome):
    """The cold start compiled 3 graphs for 33 pieces."""
    offer = Offer(KEY, ID, PublisherInfo(KEY, graphs=3), validated=True)
    seen = replace(WARM, warm=[samples.warmed_up(loaded=loaded, found=found, compiled=compiled)])
    assert judge(replace(TRIAL, grant=replace(TRIAL.grant, offer=offer)), seen, BATCH, []).outcome == outcome


@pytest.mark.parametrize(("was_early", "saved"), [(False, 0), (True, 20)])
def test_time_saved_counts_shorter_imports_only_if_the_worker_was_a_spare(was_early, saved):
    seen = answering(-1.0)
    own = judge(COLD, seen, SERVER, []).timings
    plan = trial_of(seen, cold=replace(own, imports_seconds=own.imports_seconds + 20, compile_seconds=100))
    report = judge(replace(plan, overlap={"launch": ID, "was_early": was_early, "doubt": ""}), seen, SERVER, [])
    assert report.saved_seconds == pytest.approx(100 - own.compile_seconds - own.wait_seconds + saved)
