"""Blame under a seeded scheduler: every bad cache leaves use, and no good one stays out.

The agent's own functions judge each start. Each workload has a trouble of its own, and its servers take turns between
registry calls. `test_state_machine.py` does the same for the store's failures and races.
"""

import random

import pytest

from tests.agent import samples
from tests.core.world import FACTORS, World
from warmstart.model import keys
from warmstart.model.reports import Served
from warmstart.reasons import Outcome

# How a single pod's start can end badly.
ENDINGS = {
    "crash": lambda pod: pod.end(pod.seen(errors=[samples.error()])),
    "hang": lambda pod: pod.end(pod.seen(alive=True, hang="No progress")),
    "stop": lambda pod: pod.end(stopping=True),
    "late crash": lambda pod: (pod.answer(), pod.go_on(alive=False, fault="Bus error")),
    "late kill": lambda pod: (pod.answer(), pod.go_on(alive=False)),
    "download": lambda pod: pod.end(pod.seen(warming=[], errors=[samples.error()])),
    "out of memory": lambda pod: pod.end(out_of_memory=True),
}
# The pods of one server, how often the last one's first cache breaks a start, and how its starts end badly.
WORKLOADS = {
    **{
        f"{ending} on a flaky cache": (1, 0.4, ending)
        for ending in ("crash", "hang", "stop", "late crash", "late kill")
    },
    "failing downloads": (1, 0.0, "download"),
    "short of memory": (1, 0.0, "out of memory"),
    "bad headless cache": (2, 1.0, ""),
    "flaky headless cache": (2, 0.4, ""),
    "sound group": (2, 0.0, ""),
}


class Workload:
    def __init__(self, world, chance, name, is_replaced):
        self.world, self.chance, self.name, self.is_replaced = world, chance, name, is_replaced
        size, self.rate, self.ending = WORKLOADS[name]
        place = [{"place.spans_pods": "true", "place.first_rank": str(rank)} for rank in range(size)]
        self.factors = [{**FACTORS, **(each if size > 1 else {})} for each in place]
        self.bad, self.failures, self.outcomes = None, 0, []

    def records(self):
        return [self.world.record(keys.key_of(factors)) for factors in self.factors]

    def server(self, group):
        """One server, until it has finished a start. After a failure its pods restart, or are replaced."""
        pods = []
        for _ in range(20):
            if self.is_replaced or not pods:
                pods = [self.pod(rank, group) for rank in range(len(self.factors))]
            for pod in self.chance.sample(pods, len(pods)):
                pod.ask()
                yield
            if self.fails(pods[-1].grant.offer):
                for pod in pods[1:]:
                    pod.answer(is_headless=True)  # It has warmed up, and cannot see the answer.
                    yield
                ENDINGS[self.ending](pods[0]) if self.ending else pods[0].answer(None)
                for pod in pods[1:]:
                    pod.go_on(alive=False)
                continue
            reports = {}
            for pod in self.chance.sample(pods, len(pods)):
                reports[pod] = pod.answer(is_headless=pod is not pods[0])
                yield
            assert all(isinstance(report, Served) for report in reports.values())
            self.outcomes += [report.outcome for report in reports.values()]
            for pod in pods:
                pod.go_on()
            for pod in pods:
                self.publish(pod, reports[pod], is_last=pod is pods[-1])
            return
        pytest.fail(f"{self.name} never served")

    def publish(self, pod, report, is_last):
        if not pod.grant.offer and pod.publish(references=[report.reference]) == "published" and self.rate and is_last:
            self.bad = self.bad or pod.generation

    def pod(self, rank, group):
        place = {"group": group, "member": str(rank)} if len(self.factors) > 1 else {}
        return self.world.pod(factors=self.factors[rank], is_replaced=self.is_replaced, **place)

    def fails(self, offer):
        if not self.rate:
            return bool(self.ending) and self.chance.random() < 0.4
        is_broken = bool(offer) and offer.generation == self.bad and self.chance.random() < self.rate
        self.failures += is_broken
        return is_broken


# A pod that is replaced does not pass on a kill after its answer: see `stored_marks`.
CASES = [(name, replaced) for name in WORKLOADS for replaced in (False, True) if not (replaced and "late kill" in name)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "is_replaced"), CASES)
def test_every_bad_cache_leaves_use_and_no_good_one_stays_out(tmp_path, name, is_replaced, seed):
    world, chance = World(tmp_path), random.Random(seed)
    workload = Workload(world, chance, name, is_replaced)
    for _ in range(15):
        servers = [workload.server(str(group)) for group in range(3)]
        while servers:
            world.now += chance.uniform(0, 20)
            if next(server := chance.choice(servers), "over") == "over":
                servers.remove(server)
        world.now += 600
    for record in workload.records():
        assert record.validated and record.validated.id != workload.bad and not record.validated.reduced
        assert workload.rate or {"strike", "quarantined"}.isdisjoint(each.what for each in record.evidence)
    assert not workload.rate or 1 <= workload.failures <= 6, "two strikes, and those of the servers that were under way"
    assert Outcome.HIT in workload.outcomes[-12:]
