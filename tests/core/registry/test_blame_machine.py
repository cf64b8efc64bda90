"""Blame under a seeded scheduler: every bad cache leaves use, and no good one stays out.

Each workload has a trouble of its own, and its servers take turns between registry calls. `test_state_machine.py`
does the same for the store's failures and races.
"""

import random

import pytest

from tests.core.world import FACTORS, World
from warmstart.model import keys
from warmstart.reasons import Outcome, Proof, Reason
from warmstart.rules import blame

HANG_SECONDS = 120.0
# The pods of one server, and how often the last one's first cache breaks a start.
WORKLOADS = {
    "flaky": (1, 0.4),
    "passing faults": (1, 0.0),
    "slow machines": (1, 0.0),
    "bad headless cache": (2, 1.0),
    "flaky headless cache": (2, 0.4),
    "sound group": (2, 0.0),
}


class Workload:
    def __init__(self, world, chance, name):
        self.world, self.chance, self.name = world, chance, name
        size, self.rate = WORKLOADS[name]
        place = [{"place.spans_pods": "true", "place.first_rank": str(rank)} for rank in range(size)]
        self.factors = [{**FACTORS, "config.kind": name, **(each if size > 1 else {})} for each in place]
        self.bad, self.failures, self.outcomes = None, 0, []

    def records(self):
        return [self.world.record(keys.key_of(factors)) for factors in self.factors]

    def server(self, group):
        """One server, until it serves. A group's pods are replaced after a failure, and a single pod restarts."""
        is_slow, pods = self.name == "slow machines" and self.chance.random() < 0.5, []
        for _ in range(20):
            if len(pods) != 1:
                pods = [self.pod(rank, group) for rank in range(len(self.factors))]
            for pod in self.chance.sample(pods, len(pods)):
                pod.ask()
                yield
            if failure := self.failure(pods, is_slow):
                for pod in pods[1:]:
                    self.serve(pod, is_slow)  # A headless pod has warmed up, and cannot see the answer.
                    yield
                failure()
                continue
            for pod in self.chance.sample(pods, len(pods)):
                self.outcomes.append(self.serve(pod, is_slow).outcome)
                yield
            for pod in pods:
                if not pod.grant.offer and pod.publish() == "published" and self.rate and pod is pods[-1]:
                    self.bad = self.bad or pod.generation
            return
        pytest.fail(f"{self.name} never served")

    def pod(self, rank, group):
        place = {"group": group, "member": str(rank)} if len(self.factors) > 1 else {}
        return self.world.pod(factors=self.factors[rank], workload=self.name, **place)

    def failure(self, pods, is_slow):
        leader, offer = pods[0], pods[-1].grant.offer
        if offer and offer.generation == self.bad and self.chance.random() < self.rate:
            self.failures += 1
            if not leader.grant.offer:
                return lambda: leader.tell(Outcome.MISS, leader.grant.reason, bad_answer=True)
            return lambda: leader.tell(Outcome.FAILED, Reason.WRONG_ANSWER)
        if self.name == "passing faults" and self.chance.random() < 0.4:
            return lambda: leader.tell(Outcome.FAILED, blame.classify(blame.Ending(restored=bool(offer)))[1])
        if is_slow and offer:
            return lambda: leader.tell(Outcome.FAILED, Reason.WARM_HANG, {"seconds": HANG_SECONDS})
        return None

    def serve(self, pod, is_slow):
        proof = Proof.WARM_UP if pod.caller.member == "1" else Proof.COMPARED
        if offer := pod.grant.offer:
            return pod.tell(
                Outcome.HIT if offer.validated else Outcome.TRIAL, pod.grant.reason, proven=True, proof=proof
            )
        convicts = bool(pod.suspect) and blame.convicts(pod.suspect, HANG_SECONDS * (2 if is_slow else 0.2), None)
        return pod.tell(Outcome.MISS, pod.grant.reason, proven=True, proof=proof, convicts=convicts)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_bad_cache_leaves_use_and_no_good_one_stays_out(tmp_path, name, seed):
    world, chance = World(tmp_path), random.Random(seed)
    workload = Workload(world, chance, name)
    for _ in range(20):
        servers = [workload.server(str(group)) for group in range(3)]
        while servers:
            world.now += chance.uniform(0, 20)
            if next(server := chance.choice(servers), "over") == "over":
                servers.remove(server)
        world.now += 600
    records = workload.records()
    for record in records:
        assert record.validated and record.validated.id != workload.bad and not record.validated.reduced
    if workload.rate:
        assert 1 <= workload.failures <= 6, "two strikes, and those of the other servers that were under way"
    else:
        assert [[each.what for each in record.evidence] for record in records] == [["published", "validated"]] * len(
            records
        )
    assert Outcome.HIT in workload.outcomes[-12:]
