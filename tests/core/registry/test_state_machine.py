"""The lifecycle under a seeded scheduler.

Pods, groups and the collector take turns between registry calls, and inside them: another replica may write between
a read and its swap. Writes fail before or after they land, pods vanish or crash for no reason, and caches go bad.
"""

import random
from collections import Counter
from contextlib import suppress

import pytest

from tests.core.world import FACTORS, TEAM, World
from warmstart.admin import retention
from warmstart.errors import RefusedError, StoreError
from warmstart.model import keys
from warmstart.model.records import State
from warmstart.policy import Limits, Retention
from warmstart.reasons import Outcome

# Whether a new generation is bad, given whether it is reduced and how many came before it.
KINDS = {
    "sound": lambda reduced, before: False,
    "unlucky": lambda reduced, before: before == 0,
    "bad graph": lambda reduced, before: not reduced,
    "hopeless": lambda reduced, before: True,
}


def factors_of(kind):
    return {**FACTORS, "config.kind": kind}


class Simulation:
    def __init__(self, root, seed):
        self.random, self.world = random.Random(seed), World(root)
        policy = {"limits": Limits(max_trials=1 + seed % 2), "retention": Retention(grace_seconds=600)}
        self.replicas = [self.world.replica(**policy) for _ in range(2)]
        for replica in self.replicas:
            replica.require_conditional_writes(TEAM)
        self.world.store.before, self.world.store.after = self.interfere, self.break_down
        self.actors, self.running, self.stormy = [], [], True
        self.bad, self.tried, self.seen = set(), set(), Counter()

    def chance(self, probability):
        return self.stormy and self.random.random() < probability

    def break_down(self, name):
        if self.chance(0.05):
            self.seen["store failure"] += 1
            raise StoreError("the store is away")

    def interfere(self, name):
        self.break_down(name)
        if len(self.running) == 1 and self.chance(0.3):
            self.step()

    def step(self):
        if not (idle := [actor for actor in self.actors if actor not in self.running]):
            return
        actor, outer = self.random.choice(idle), self.world.registry
        self.world.registry = self.replicas[len(self.running)]
        self.running.append(actor)
        if next(actor, "over") == "over" or self.chance(0.02):
            self.actors.remove(actor)
        self.running.pop()
        self.world.registry = outer

    def life(self, kind, group=""):
        """Three starts: of one pod or, in a group, of a new pod each time."""
        pod, failed = None, False
        for _ in range(3):
            if group or not pod:
                pod = self.world.pod(factors=factors_of(kind), workload=kind, group=group)
            restarted = pod.start is not None
            with suppress(StoreError):
                pod.ask()
            if offer := pod.grant and pod.grant.offer:
                assert offer.generation in self.tried or not (restarted or offer.validated)
                assert pod.load() == {"generation": offer.generation.encode()}
            yield
            fails = bool(offer) and offer.generation in self.bad
            assert not (fails and failed), "two failures in a row because of a cache"
            failed = fails
            if fails or self.chance(0.05):
                yield from self.deliver(pod, pod.crash)
                continue
            if offer:
                self.tried.add(offer.generation)
            yield from self.deliver(pod, pod.serve)
            if not offer or self.chance(0.2):
                yield from self.publish(pod, kind, offer.generation if offer else None)

    def deliver(self, pod, send):
        while True:
            with suppress(StoreError):
                send()
                if not self.chance(0.2):
                    break
            send = pod.resend
            yield
        self.seen[pod.last.outcome] += 1
        yield

    def publish(self, pod, kind, parent):
        with suppress(StoreError, RefusedError):
            if pod.take_lease(parent).refusal is None:
                if KINDS[kind](pod.lease.reduced, self.seen[kind]) or parent in self.bad:
                    self.bad.add(pod.generation)
                self.seen[kind] += 1
                yield
                digest = pod.upload({"generation": pod.generation.encode()})
                yield
                pod.commit(digest)

    def collect(self):
        with suppress(StoreError):
            self.seen["collected"] += len(retention.collect(self.world.registry, [TEAM], dry_run=False))
        yield

    def storm(self, steps):
        for step in range(steps):
            if len(self.actors) < 8:
                group = str(step) if self.chance(0.25) else ""
                self.actors.append(self.life(self.random.choice(list(KINDS)), group))
            if self.chance(0.02):
                self.actors.append(self.collect())
            if self.chance(0.01) and (validated := self.record("unlucky").validated):
                self.bad.add(validated.id)
            self.world.now += self.random.uniform(0, 8)
            self.step()
        self.actors, self.stormy = [], False

    def calm(self, kind):
        for _ in range(10):
            self.world.now = max(self.world.now + 400, self.record(kind).uncacheable_until)
            self.actors = [self.life(kind)]
            while self.actors:
                self.step()

    def record(self, kind):
        return self.world.record(keys.key_of(factors_of(kind)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_restart_is_a_trial_no_pod_fails_twice_and_every_cacheable_key_is_validated(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("warmstart.registry.signed_documents._FIRST_PAUSE_SECONDS", 0)
    simulation = Simulation(tmp_path, seed)
    simulation.storm(600)
    for event in (Outcome.HIT, Outcome.TRIAL, Outcome.FAILED, "store failure", "collected"):
        assert simulation.seen[event], f"the run had no {event}"
    for kind in KINDS:
        simulation.calm(kind)
        record = simulation.record(kind)
        if kind == "hopeless":
            assert record.validated is None and record.quarantines >= 3
        else:
            assert record.state(simulation.world.now) is State.VALIDATED
            assert record.validated.id not in simulation.bad
