import math

import pytest

from warmstart.model.answers import Step, defect, disagreement

REFERENCE = [Step("a", {"a": -0.6, "b": -0.9, "c": -5.0}), Step("x", {"x": -0.1, "y": -3.0})]


@pytest.mark.parametrize(
    "top",
    [{"a": math.nan}, {"a": None}, {"a": -9999.0}, {"a": -0.1, "b": math.inf}, {"a": -0.1, "b": None}, {}],
    ids=str,
)
def test_a_token_without_finite_log_probabilities_is_a_defect(top):
    assert "token 2" in defect([*REFERENCE, Step("a", top)])


def test_an_empty_answer_disagrees_and_an_impossible_runner_up_is_no_defect():
    assert disagreement(REFERENCE, []) == "the answer is empty"
    assert not defect([Step("a", {"a": 0.0, "b": -9999.0})])


@pytest.mark.parametrize(
    ("vector", "agrees"), [([0.61, 0.79], True), ([0.0, 0.0], False), ([0.8, 0.6], False), ([1.0], False)]
)
def test_embeddings_agree_if_they_lie_close_together(vector, agrees):
    assert (disagreement([Step("", {}, [0.6, 0.8])], [Step("", {}, vector)]) == "") is agrees
    assert defect([Step("", {}, [*vector, None])])


@pytest.mark.parametrize(
    "answer",
    [
        REFERENCE,
        [Step("a", {"a": -0.65, "b": -0.8, "d": -5.1}), Step("x", {"x": -0.12, "y": -2.9})],
        [Step("b", {"b": -0.7, "a": -0.8}), Step("z", {"z": -0.01, "x": -9.0})],
    ],
    ids=["the same", "rounding", "a near tie, and another text after it"],
)
def test_a_healthy_start_agrees(answer):
    assert disagreement(REFERENCE, answer) == ""


@pytest.mark.parametrize(
    ("answer", "position"),
    [
        ([Step("c", {"c": -0.6, "a": -0.9})], 0),
        ([Step("!", {"!": -0.1, "?": -4.0})], 0),
        ([Step("a", {"a": -8.0, "b": -8.1})], 0),
        ([REFERENCE[0], Step("y", {"y": -0.1, "x": -3.0})], 1),
    ],
    ids=["an unlikely token", "an unlisted token", "a flat distribution", "a later token"],
)
def test_a_garbled_start_disagrees(answer, position):
    assert f"token {position} differs" in disagreement(REFERENCE, answer)


@pytest.mark.parametrize(("last", "agrees"), [(-3.27, False), (-2.7, True)], ids=["a slight lead", "a tie"])
def test_where_no_token_stands_out_other_tokens_agree_only_in_a_tie(last, agrees):
    theirs, ours = ([Step(first, {first: -2.61, second: last})] for first, second in ("ab", "cd"))
    assert (disagreement(theirs, ours) == "") == agrees


def test_a_dropped_reference_convicts_nothing():
    assert disagreement([], REFERENCE) == ""
