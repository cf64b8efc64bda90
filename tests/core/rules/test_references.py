"""The answers of cold starts, with which trials are compared."""

import pytest

from warmstart.model.answers import Reference, Step
from warmstart.model.messages import MAX_REFERENCES
from warmstart.reasons import Outcome, Reason


def answer(weights, logprob=-0.1):
    return Reference(weights, {"question": [Step("a", {"a": logprob})]})


def cold_start(world, reference, *, proven=True):
    """A pod that gives its Candidate back, since no cold start had its weights."""
    pod = world.pod()
    pod.ask()
    pod.tell(Outcome.MISS, Reason.NO_REFERENCE, proven=proven, reference=reference)


def references(world):
    return [generation.build.references for generation in world.record().live()]


def test_a_cold_start_with_other_weights_ends_its_trial_and_adds_a_reference(world):
    world.pod().publish(references=[answer("base")])
    cold_start(world, answer("unproven"), proven=False)
    cold_start(world, answer("tuned"))
    cold_start(world, answer("base", -5.0))
    assert references(world) == [[answer("base"), answer("tuned")]]
    assert (world.state(), world.record().candidate.trials) == ("Candidate", {})


def test_the_oldest_references_go_but_never_the_publishers(world):
    world.pod().publish(references=[answer("base")])
    for number in range(20):
        cold_start(world, answer(str(number)))
    assert [each.weights for each in references(world)[0]] == ["base", *map(str, range(21 - MAX_REFERENCES, 20))]


def test_a_grown_generation_takes_over_its_parents_references_and_both_get_later_ones(world):
    first = world.pod()
    first.publish(references=[answer("base")]), world.pod().run()
    cold_start(world, answer("tuned"))
    world.pod().publish(parent=first.generation, references=[answer("warm")])
    cold_start(world, answer("later"))
    assert references(world) == [[answer("base"), answer("tuned"), answer("later")]] * 2


@pytest.mark.parametrize(("cold", "is_replaced"), [(-5.0, True), (-0.2, False)])
def test_a_reference_is_replaced_only_if_the_cold_retry_clears_the_cache(world, cold, is_replaced):
    world.pod().publish(references=[answer("base")]), world.pod().run()
    pod = world.pod()
    pod.ask()
    pod.tell(Outcome.FAILED, Reason.WRONG_ANSWER, {"answered": answer("base", -5.0), "expected": answer("base")})
    pod.run(answer("base", cold))
    assert references(world) == [[answer("base", cold) if is_replaced else answer("base")]]
    assert world.record().evidence[-1].what == ("answer-dropped" if is_replaced else "strike")
