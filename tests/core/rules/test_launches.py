"""Which launches get the plan of a cache."""

from tests.core.world import FACTORS
from warmstart.model.messages import LaunchRequest, LaunchResult
from warmstart.policy import Mode
from warmstart.rules.blame import DAY

COMMAND = "c" * 64


def offered(world, **options):
    return [offer.generation for offer in world.pod(**options).session.launch(LaunchRequest(COMMAND)).offers]


def launched(world, *, had_plan, served, **options):
    world.pod(**options).session.launched(LaunchResult(COMMAND, had_plan, FACTORS if served else {}))


def test_any_workload_with_the_command_gets_its_cache_and_another_namespace_only_if_it_reads_that_one(world):
    generation = world.validated()
    assert offered(world) == []
    launched(world, had_plan=False, served=True, workload="Job/prewarm")
    assert offered(world, workload="Deployment/llm") == offered(world, namespace="prod", reads=["team"]) == [generation]
    assert offered(world, namespace="prod") == []
    world.configure(mode=Mode.OBSERVE)
    assert offered(world) == []


def test_a_fleet_that_fails_at_once_loses_its_plan_only_until_a_start_has_served(world):
    world.validated()
    for _ in range(3):
        launched(world, had_plan=False, served=True)
        assert offered(world)
        launched(world, had_plan=True, served=True)
        for _ in range(5):
            launched(world, had_plan=True, served=False)
        assert not offered(world)


def test_a_plan_that_fails_twice_in_a_row_is_withheld_for_a_week(world):
    world.validated()
    for _ in range(2):
        launched(world, had_plan=False, served=True), launched(world, had_plan=True, served=False)
    launched(world, had_plan=False, served=True)
    world.now += 6 * DAY
    assert not offered(world)
    world.now += 2 * DAY
    assert offered(world)
