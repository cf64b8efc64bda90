"""Which launches get the plan of a cache."""

import pytest

from tests.core.world import FACTORS
from warmstart.model.messages import LaunchRequest, LaunchResult
from warmstart.policy import Mode
from warmstart.rules.blame import DAY, HOUR
from warmstart_hook.engines.vllm.adapter import ENGINE
from warmstart_hook.overlap import plans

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


@pytest.mark.parametrize("options", [{}, {"namespace": "prod", "reads": ["team"]}], ids=["own", "read"])
def test_a_plan_is_withheld_for_an_hour_and_if_it_fails_again_for_a_week(world, options):
    world.validated(), launched(world, had_plan=False, served=True)
    for seconds in (HOUR, 7 * DAY):
        for _ in range(5):  # A fleet fails at once.
            launched(world, had_plan=True, served=False, **options)
        world.now += seconds - 1
        assert not offered(world, **options)
        world.now += 2
        assert offered(world, **options)


def test_a_start_that_serves_with_the_plan_clears_its_failure(world):
    world.validated(), launched(world, had_plan=False, served=True)
    for _ in range(3):
        launched(world, had_plan=True, served=False)
        world.now += HOUR + 1
        assert offered(world)
        launched(world, had_plan=True, served=True)


def test_a_store_that_may_not_be_written_withholds_it_too(world):
    world.validated(), launched(world, had_plan=False, served=True)
    world.configure(mode=Mode.READ_ONLY)
    world.registry.recent_failures = set()
    launched(world, had_plan=True, served=False)
    assert not offered(world)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("vllm serve Qwen3-2507 --port 9001 --host 10.2.0.17 --max-model-len 4096", True),
        ("vllm serve Qwen3-2601 --port 8000 --host 10.0.0.1 --max-model-len 4096", False),
        ("vllm serve Qwen3-2507 --port 8000 --host 10.0.0.1 --max-model-len 8192", False),
    ],
)
def test_commands_are_the_same_if_they_differ_only_in_addresses_and_ports(monkeypatch, other, is_same):
    def command_id(line):
        monkeypatch.setattr(plans, "command_line", line.split)
        return plans.command_id(ENGINE, "builds")

    first = "vllm serve Qwen3-2507 --port 8000 --host 10.0.0.1 --max-model-len 4096"
    assert (command_id(first) == command_id(other)) == is_same
