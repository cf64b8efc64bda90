"""One command may start several engines, and may exec or try again."""

import pytest

from harness.runs import TOY_SERVER, completion, shell, stages
from harness.tools import free_port

pytestmark = pytest.mark.slow
IN_TURN = shell('MODEL=a "$@" && MODEL=b "$@"')
ROUNDS = ("miss no-entry", "trial trial-passed", "hit validated")


def test_engines_in_turn_each_get_their_own_cache_even_if_they_exit_at_once(site):
    assert [site.program(IN_TURN).outcomes for _ in ROUNDS] == [[each, each] for each in ROUNDS]
    assert [entry.record.validated.files for entry in site.entries()] == [1, 1]


@pytest.mark.s3
@pytest.mark.apiserver
@pytest.mark.thorough
def test_so_they_do_in_a_pod(fleet):
    for expected in ROUNDS:
        with fleet.pod() as pod:
            pod.start(IN_TURN, {})
            assert [pod.outcome(1), pod.outcome(2)] == [expected, expected]
            pod.until(lambda: sum(bool(entry.record.live()) for entry in fleet.site.entries()) == 2)


def test_the_same_engine_twice_in_turn_compiles_once(site):
    assert site.program(shell('"$@" && "$@"')).outcomes == ["miss no-entry", "trial trial-passed"]


@pytest.mark.thorough
def test_a_bad_cache_of_a_later_engine_repeats_no_work_and_is_gone_after_the_next_run(site):
    site.program(IN_TURN, KERNEL="bad")
    crash = "if is_bad and model == 'b': raise KeyError"
    run = site.start(IN_TURN, stages({"during": crash}), retry=False)
    run.wait()
    assert (run.outcomes, run.log.count("served")) == (["trial trial-passed", "failed warm-crash"], 1)
    assert site.program(IN_TURN, during=crash).outcomes == ["hit validated", "miss cold-retry"]
    assert site.program(IN_TURN, during=crash).outcomes == ["hit validated", "trial trial-passed"]


def test_a_second_engine_in_one_process_runs_on_its_own_folders_and_says_so(site, tmp_path):
    second = "api.begin({'model': 'b'}, device='cpu').ready([-7.0]); say(os.environ['TRITON_CACHE_DIR'])"
    for expected in ROUNDS:
        run = site.program(after=second, TRITON_CACHE_DIR=tmp_path / "own")
        assert sorted(run.outcomes) == sorted([expected, "skipped second-engine"])
    assert f"{tmp_path}/own" in run.log
    assert "it differs in batch 1 → (absent), model m → b" in run.log


@pytest.mark.thorough
def test_a_second_server_does_not_answer_for_the_first(site):
    ports = [free_port(), free_port()]
    script = f"""TOY_PORT={ports[0]} TOY_WEIGHTS_SECONDS=2 "$@" & until [ -e work/shared/current ]; do sleep 0.05; done
        TOY_PORT={ports[1]} TOY_MODEL=b TOY_FAULT=wrong TOY_FAULT_ON=always "$@" """
    for expected in ROUNDS[:2]:
        run = site.start(["sh", "-c", script, "sh", *TOY_SERVER], {})
        run.report(2)
        assert run.outcomes == ["skipped second-engine", expected]
        assert [run.until(lambda port=port: completion(port)) for port in ports] == [-1.5, -6.5]
        run.until(lambda: site.state() != "Empty")
        run.kill()
    [reference] = site.record().validated.build.references
    assert {answer[0].top["a"] for answer in reference.answers.values() if answer[0].token} == {-1.5}


def test_two_sets_of_weights_with_one_key_are_not_compared_with_each_other(site):
    both = shell('rm -f [ab].in; WEIGHTS=a "$@" & WEIGHTS=b "$@" && wait $!')
    meet = "Path(os.environ['WEIGHTS'] + '.in').touch()\nwhile len(list(Path().glob('*.in'))) < 2: time.sleep(0.01)"
    site.validate_program(both, before=meet, answer="answer = -1.0 if os.environ['WEIGHTS'] == 'a' else -9.0")


@pytest.mark.parametrize("late", [0, 4], ids=["together", "one far slower than the wait"])
def test_neither_of_two_replicas_leaves_ready_with_a_wrong_answer(site, late):
    site.set_policy(limits={"waitSeconds": 2})
    site.program(KERNEL="bad")
    meet = "Path(f'{os.getpid()}.in').touch()\nwhile len(list(Path().glob('*.in'))) < 2: time.sleep(0.01)"
    settings = {"before": meet, "during": "time.sleep(int(os.environ['LATE']))", "answer": "answer = -9.0"}
    run = site.start(shell(f'LATE=0 "$@" & LATE={late} "$@" && wait $!'), stages(settings), flags=["--no-retry"])
    run.wait()
    assert (run.outcomes, "served" in run.log) == (["failed wrong-answer"], False)


@pytest.mark.parametrize("stage", ["before", "during"])
def test_an_exec_is_no_failure_and_the_new_program_gets_the_cache(site, stage):
    site.program()
    again = "'AGAIN' in os.environ or os.execve(sys.executable, sys.orig_argv, {**os.environ, 'AGAIN': '1'})"
    assert site.program(**{stage: again}).outcomes[-1] == "trial trial-passed"
    assert site.evidence() == ["published", "validated"]


def test_a_program_that_recovers_from_an_error_in_its_warm_up_has_not_failed(site):
    site.program()
    tries = "try:\n with start.warm_up(): raise MemoryError\nexcept MemoryError: time.sleep(0.5)"
    run = site.start(shell('"$@"'), stages({"before": tries}))
    assert (run.wait(), run.outcomes) == (0, ["trial trial-passed"])
