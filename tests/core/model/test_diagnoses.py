import pytest

from tests.core.world import new_id
from warmstart.model.diagnoses import DIAGNOSES, advice_for, diagnose
from warmstart.model.reports import Failed
from warmstart.reasons import Reason

REPORTED = [
    ("InductorError: AssertionError: auto_functionalized was not removed", "supports the model", "vllm/issues/42949"),
    ("InductorError: AssertionError: (TensorBox(StorageBox(\n", "--enforce-eager", "vllm/issues/24797"),
    ("RuntimeError: name 'get_raw_stream' is not defined", "torch 2.10, or drop compile_sizes", "vllm/issues/30905"),
    ("RuntimeError: increment_version expects each element of the iterable to be a tensor", "0.11", "issues/24915"),
    ("/usr/bin/ld: cannot find -l:libcuda.so.1", "LIBRARY_PATH", "llm-d/issues/1063"),
]


@pytest.mark.parametrize(("error", "remedy", "source"), REPORTED)
def test_a_known_error_is_told_with_its_remedy_and_source(error, remedy, source):
    message = Failed(new_id(), Reason.COMPILE_FAILURE, error=f"Error\n{diagnose(error)}").message()
    assert "compile failure, not a cache fault" in message and remedy in message and message.endswith(source)


def test_every_diagnosis_has_a_reported_error_and_other_errors_get_no_advice():
    assert len({advice_for(diagnose(error)) for error, _, _ in REPORTED}) == len(DIAGNOSES)
    assert diagnose("AssertionError: something else") == ""


def test_a_known_error_decides_no_quarantine(world):
    world.candidate()
    pod = world.pod()
    pod.ask(), pod.crash(diagnose(REPORTED[3][0])), pod.ask(), pod.crash(diagnose(REPORTED[3][0]))
    assert world.record().candidate
