"""The agent under its supervisor, as in a pod, but with no container around it."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.pods import Pod

pytestmark = [pytest.mark.s3, pytest.mark.slow]


def supervised(limit=256 << 20):
    variables = [f"WARMSTART_MEMORY_LIMIT={limit}", "PYTHONMALLOC=malloc"]
    return ["env", *variables, sys.executable, "-m", "warmstart_agent.supervisor"]


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_a_killed_agent_comes_back_and_sigterm_ends_both(fleet):
    with Pod(fleet, agent=supervised()) as pod:
        supervisor = pod.agents[0].process
        for _ in range(3):
            [agent] = children(supervisor.pid)
            os.kill(agent, signal.SIGKILL)
            pod.until(lambda agent=agent: set(children(supervisor.pid)) - {agent})
        pod.serve_toy()
        assert pod.outcome() == "miss no-entry"
        [agent] = children(supervisor.pid)
        supervisor.terminate()
        assert (supervisor.wait(60), Path(f"/proc/{agent}").exists()) == (0, False)


@pytest.mark.thorough
def test_a_cache_that_outgrows_the_agents_memory_costs_a_cold_start_and_names_the_limit(fleet):
    fleet.validate(kernel_bytes=100 << 20)
    with Pod(fleet, agent=supervised(64 << 20)) as pod:
        [agent] = children(pod.agents[0].process.pid)
        pod.serve_toy(kernel_bytes=100 << 20)
        assert pod.outcome() == "miss agent-memory"
        assert children(pod.agents[0].process.pid) == [agent]
    with Pod(fleet, agent=supervised(128 << 20)) as pod:
        pod.serve_toy(kernel_bytes=100 << 20)
        assert pod.outcome() == "hit validated"
