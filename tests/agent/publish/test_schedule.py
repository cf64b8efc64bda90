"""When the agent next tries to publish."""

import pytest
from msgspec.structs import replace

from warmstart.model.messages import PublisherInfo
from warmstart.policy import Limits
from warmstart.reasons import Publication
from warmstart_agent.pod.state import PublishTask
from warmstart_agent.publish.schedule import next_task

LIMITS = Limits(growth_seconds=500, lease_seconds=100)
TASK = PublishTask(
    PublisherInfo("0" * 64), generation="1" * 16, proven_at=0, parent=None, due_at=0, factors={}, inputs=[]
)


@pytest.mark.parametrize(
    ("result", "parent", "due_at"),
    [
        (None, "2" * 16, 500),
        (Publication.LEASE_HELD, None, 30),
        (Publication.EXISTS, "2" * 16, 500),
        (Publication.EXISTS, None, None),
        (Publication.EMPTY, None, 500),
    ],
)
def test_it_tries_again_only_if_the_answer_may_change(result, parent, due_at):
    task = next_task(replace(TASK, parent=parent), result, LIMITS, now=0)
    assert (task and task.due_at) == due_at


def test_what_was_published_is_the_parent_of_the_next_generation():
    task = next_task(replace(TASK, failures=3, has_new_graphs=True), Publication.PUBLISHED, LIMITS, now=0)
    assert (task.parent, task.failures, task.has_new_graphs, task.due_at) == (TASK.generation, 0, False, 500)
    assert task.generation != TASK.generation


def test_failed_uploads_keep_their_lease_and_back_off_and_end():
    task, pauses = TASK, []
    while task := next_task(task, Publication.ERROR, LIMITS, now=0):
        assert task.generation == TASK.generation
        pauses.append(task.due_at)
    assert pauses == [2, 4, 8, 16, 32, 64, *[100] * 14]
