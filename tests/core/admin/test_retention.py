import shutil

import pytest

from tests.core import by_hand
from tests.core.world import FACTORS, FILES, KEY, TEAM
from warmstart.admin import gc_plan, retention
from warmstart.errors import RefusedError
from warmstart.model.records import State
from warmstart.policy import Limits, Mode, Retention
from warmstart.reasons import Outcome, Publication, Reason
from warmstart.rules.blame import DAY

GRACE = Retention().grace_seconds


def collect(world, registry=None, dry_run=False):
    registry = registry or world.registry
    removals = retention.collect(registry, registry.catalog.scopes(), dry_run=dry_run)
    return [(removal.action, removal.why) for removal in removals]


def generations(world):
    return {name.split("/")[4] for name in world.objects() if "/data/" in name}


def live_namespaces(world):
    return [entry.scope.name for entry in world.entries() if entry.record.live()]


def test_an_unused_entry_expires_then_loses_its_data_and_at_last_every_trace(world):
    generation = world.validated(group="0")
    world.now += 30 * DAY - 1
    assert collect(world) == []
    world.now += 2
    assert ("expire", "unused for over 30 days") in collect(world)
    assert (world.pod().ask().reason, generations(world)) == (Reason.NO_ENTRY, {generation})
    world.now += GRACE + 1
    assert collect(world) == [("delete", "retired generation")]
    assert (generations(world), world.record().retired) == (set(), {})
    world.now += 31 * DAY
    collect(world)
    assert list(world.objects()) == [".lock"]


def test_a_record_whose_data_someone_else_deleted_goes_too(world):
    world.candidate(), world.strike()
    shutil.rmtree(world.root / TEAM.folder("data"))
    for _ in range(2):
        world.now += 31 * DAY
        collect(world)
    assert list(world.objects()) == [".lock"]


def test_age_counts_from_the_last_use(world):
    world.validated()
    for _ in range(4):
        world.now += 20 * DAY
        collect(world)
        pod = world.pod()
        assert (pod.run().outcome, pod.load()) == (Outcome.HIT, FILES)


def test_within_a_namespace_the_least_recently_used_entry_goes_first(world):
    factors = {name: {**FACTORS, "config.batch": name} for name in "abc"}
    for name in "abc":
        world.validated(factors=factors[name])
        world.now += 10
    world.pod(factors=factors["a"]).run()
    world.configure(retention=Retention(max_bytes=sum(entry.stored for entry in world.entries()) - 1))
    collect(world)
    assert sorted(each.record.factors["config.batch"] for each in world.entries() if each.record.live()) == ["a", "c"]


def test_an_entry_that_can_never_fit_pushes_out_no_other(world):
    world.validated(namespace="small")
    world.now += 10
    world.validated({str(n): str(n).encode() for n in range(100)}, namespace="large")
    world.configure(retention=Retention(max_bytes=1000))
    collect(world)
    assert live_namespaces(world) == ["small"]


def test_a_dry_run_names_what_a_real_one_removes_and_changes_nothing(world):
    world.validated(), world.candidate(namespace="other"), world.strike(namespace="other")
    world.now += 31 * DAY
    before = world.objects()
    planned = collect(world, dry_run=True)
    assert world.objects() == before
    assert {action for action, _ in planned} == {"expire", "delete"}
    assert collect(world) == planned


@pytest.mark.parametrize("mode", [Mode.READ_ONLY, Mode.OBSERVE, Mode.OFF])
def test_a_mode_that_writes_nothing_deletes_nothing(world, mode):
    world.validated()
    world.now += 31 * DAY
    world.configure(mode=mode)
    assert collect(world, dry_run=True)
    with pytest.raises(RefusedError, match="ReadWrite"):
        collect(world)
    assert world.state() is State.VALIDATED


def test_an_abandoned_upload_goes_a_grace_period_after_its_lease(world):
    pod = world.pod()
    pod.take_lease(), pod.upload()
    world.now += Limits().lease_seconds + GRACE - 1
    assert collect(world) == []
    world.now += 2
    assert collect(world) == [("delete", "abandoned upload")]
    assert generations(world) == set()


def test_a_slow_upload_is_safe_for_as_long_as_its_lease_lasts(world):
    world.configure(limits=Limits(lease_seconds=10 * GRACE))
    pod = world.pod()
    pod.take_lease()
    digest = pod.upload()
    world.now += 9 * GRACE
    assert collect(world) == []
    pod.commit(digest)
    assert world.state() is State.CANDIDATE


def test_a_reader_may_finish_a_generation_that_was_replaced_long_after_it_was_written(world):
    old, reader = world.validated(), world.pod()
    world.now += 10 * DAY
    reader.ask()
    world.pod().publish({"new": b"kernel"}, parent=old), world.pod().run()
    world.now += GRACE - 1
    collect(world)
    assert reader.load() == FILES
    world.now += 2
    collect(world)
    assert generations(world) == {world.record().validated.id} != {old}


def test_an_entry_that_is_published_to_while_it_expires_is_kept(world):
    old = world.validated()
    world.now += 31 * DAY

    def publish(name):
        if name == TEAM.record(KEY):
            world.store.before = lambda name: None
            world.pod(registry=world.replica()).publish(parent=old)

    world.store.before = publish
    collect(world)
    assert len(world.record().live()) == 2


def age_until_only_the_record_is_left(world):
    world.validated()
    for _ in range(2):
        world.now += 31 * DAY
        collect(world)
    world.now += 31 * DAY
    world.store.delete(TEAM.usage(KEY))
    assert collect(world, dry_run=True) == [("delete", "old document in records")]


def test_a_record_that_is_leased_after_it_was_listed_is_kept(world, monkeypatch):
    age_until_only_the_record_is_left(world)
    pod, items = world.pod(registry=world.replica()), world.store.items

    def list_then_lease(folder):
        found = list(items(folder))
        if folder == TEAM.for_builds().folder("records"):  # By then the team's records have been read.
            assert not pod.take_lease().refusal
        return found

    monkeypatch.setattr(world.store, "items", list_then_lease)
    assert collect(world) == []
    pod.commit(pod.upload())
    assert world.state() is State.CANDIDATE


def test_a_record_that_is_about_to_be_deleted_gives_no_lease(world, monkeypatch):
    age_until_only_the_record_is_left(world)
    pod, delete = world.pod(registry=world.replica()), world.store.delete

    def lease_then_delete(name):
        if name == TEAM.record(KEY):
            pod.take_lease()
        delete(name)

    monkeypatch.setattr(world.store, "delete", lease_then_delete)
    assert collect(world) == [("delete", "old document in records")]
    assert pod.lease.refusal is Publication.LEASE_HELD
    assert pod.publish() is Publication.PUBLISHED


def test_a_persons_quarantine_outlives_retention(world):
    world.validated()
    by_hand.quarantine(world.registry, TEAM, KEY, "admin", "")
    for _ in range(3):
        world.now += 31 * DAY
        collect(world)
    assert (world.state(), generations(world)) == (State.QUARANTINED, set())


def test_an_entry_that_is_hit_after_it_was_listed_is_kept(world, monkeypatch):
    world.validated()
    world.now += 31 * DAY
    plan = gc_plan.plan

    def plan_then_hit(*arguments, **options):
        steps = plan(*arguments, **options)
        assert "expire" in [step.removal.action for step in steps]
        assert world.pod(registry=world.replica()).run().outcome is Outcome.HIT
        return steps

    monkeypatch.setattr(gc_plan, "plan", plan_then_hit)
    assert "expire" not in dict(collect(world)) and world.state() is State.VALIDATED


def test_a_namespace_that_fills_the_store_loses_its_own_entries_first(world):
    world.validated()
    for number in range(4):
        world.now += 1
        world.candidate(factors={"config.batch": str(number)}, namespace="ci", workload=str(number))
    size = max(entry.stored for entry in world.entries())
    collect(world, world.replica(retention=Retention(max_bytes=3 * size)))
    kept = [(each.scope.name, each.record.factors["config.batch"]) for each in world.entries() if each.record.live()]
    assert sorted(kept) == [("ci", "2"), ("ci", "3"), ("team", "8")]
