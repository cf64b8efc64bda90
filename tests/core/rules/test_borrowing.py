"""Who lends kernels to a new key, and what becomes of a borrower when its lender leaves use."""

import pytest

from tests.core import by_hand
from tests.core.world import FACTORS, KEY, TEAM, new_id
from warmstart.admin import actions, retention
from warmstart.model import keys
from warmstart.model.messages import MAX_LENDERS, AcquireRequest
from warmstart.model.records import State
from warmstart.policy import Mode
from warmstart.reasons import Outcome, Reason
from warmstart.rules import lifecycle
from warmstart.rules.blame import DAY

CHANGED = FACTORS | {"config.batch": "16"}


def lender(world, factors=CHANGED, cold=False, **caller):
    loans = world.pod(**caller).session.borrow(AcquireRequest(new_id(), factors, cold=cold)).loans
    return loans[0].offer.key if loans else None


def borrower(world, factors=CHANGED, *, meanwhile=lambda: None):
    """A new key borrows, publishes and gets a trial. Returns that key."""
    world.now += 1
    pod = world.pod(factors=factors, workload=new_id())
    pod.ask()
    loan = pod.borrow()[0]
    pod.serve(), meanwhile(), pod.publish(lenders=loan.lenders), world.pod(factors=factors).run()
    world.now += 1
    return pod.lease.key


def test_the_nearest_validated_entry_lends(world):
    world.validated(factors=FACTORS | {"config.model_config.model": "other"})
    world.validated()
    world.candidate(factors=CHANGED | {"config.more": "1"})
    assert lender(world) == KEY


@pytest.mark.parametrize(
    "name", ["build.torch", "hardware.accelerator", "env.TRITON_DEBUG", "place.cache_path", "config.model_config.model"]
)
def test_nothing_is_lent_to_another_model_build_gpu_or_compiler_setting(world, name):
    world.validated()
    assert lender(world, CHANGED | {name: "another"}) is None


def test_nothing_is_lent_to_another_namespace_a_cold_retry_or_a_job(world):
    world.validated()
    assert (lender(world, namespace="other"), lender(world, cold=True), lender(world, is_job=True)) == (None,) * 3


def test_an_entry_with_a_strike_lends_nothing(world):
    world.validated()
    world.strike()
    assert lender(world) is None


@pytest.mark.parametrize("policy", [{"borrow_kernels": False}, {"mode": Mode.OBSERVE}, {"mode": Mode.OFF}])
def test_borrowing_can_be_turned_off(world, policy):
    world.validated()
    world.configure(**policy)
    assert lender(world) is None


def test_three_lenders_come_nearest_first_each_with_the_code_that_the_pod_must_verify(world):
    def far(count):
        return FACTORS | {"code.vllm": "1", "lazy_code.triton": "3"} | {f"config.{n}": "1" for n in range(count)}

    for count in (3, 0, 2, 1):
        world.pod(factors=far(count), workload=str(count)).publish(inputs=["triton", f"absent{count}"])
        world.pod(factors=far(count)).run()
    loans = world.pod(factors=CHANGED | {"code.vllm": "1"}).borrow()
    assert [loan.workload for loan in loans] == ["team/0", "team/1", "team/2"]
    assert (loans[0].code, loans[0].inputs) == ({"vllm": "1", "triton": "3"}, ["triton", "absent0"])
    assert loans[0].lenders == {keys.key_of(far(0)): world.now}
    assert [lender(world, CHANGED | {name: "2"}) for name in ("code.vllm", "code.triton")] == [None, None]


@pytest.mark.parametrize("outcome", [Outcome.MISS, Outcome.FAILED, Outcome.SKIPPED])
def test_only_a_keys_first_start_borrows_whatever_that_went_on_to_load(world, outcome):
    world.validated()
    first = world.pod(factors=CHANGED)
    first.ask()
    first.factors = CHANGED | {"lazy_code.triton": "3"}
    first.tell(outcome, Reason.NO_ENTRY)
    assert lender(world) == (KEY if outcome is Outcome.SKIPPED else None)


def test_a_cache_with_too_many_lenders_lends_nothing(world):
    world.pod().publish(lenders={f"{n:064x}": world.now - 2 * DAY for n in range(MAX_LENDERS)})
    assert world.pod().run().outcome is Outcome.TRIAL
    assert lender(world) is None


WITHDRAWALS = {
    "quarantine": lambda world: by_hand.quarantine(world.registry, TEAM, KEY, "admin", ""),
    "discard": lambda world: by_hand.release(world.registry, TEAM, KEY, "admin", discard=True),
    "delete": lambda world: actions.delete(world.registry, TEAM, KEY),
    "strikes": lambda world: (world.strike(), world.strike()),
}


@pytest.mark.parametrize("withdraw", WITHDRAWALS.values(), ids=WITHDRAWALS)
def test_borrowers_and_their_borrowers_leave_use_with_the_lender(world, withdraw):
    world.validated()
    first, second = borrower(world), borrower(world, CHANGED | {"config.more": "1"})
    grown = world.pod(factors=CHANGED)
    grown.publish(parent=world.record(first).validated.id), world.pod(factors=CHANGED).run()
    assert world.record(first).validated.id == grown.generation
    assert world.record(second).validated.build.lenders.keys() == {KEY, first}
    world.validated(factors=(unrelated := FACTORS | {"config.batch": "2"}))
    withdraw(world)
    for key in (first, second):
        assert world.state(key) is State.EMPTY and KEY[:12] in world.record(key).evidence[-1].detail
    assert world.state(keys.key_of(unrelated)) is State.VALIDATED


@pytest.mark.parametrize("withdraw", WITHDRAWALS.values(), ids=WITHDRAWALS)
def test_a_borrower_that_was_still_compiling_does_not_bring_the_kernels_back(world, withdraw):
    world.validated()
    assert world.state(borrower(world, meanwhile=lambda: withdraw(world))) is State.EMPTY


@pytest.mark.parametrize("withdraw", WITHDRAWALS.values(), ids=WITHDRAWALS)
def test_nor_does_a_borrower_of_a_borrower(world, withdraw):
    world.validated()
    first = borrower(world)
    second = borrower(world, CHANGED | {"config.more": "1"}, meanwhile=lambda: withdraw(world))
    assert (world.state(first), world.state(second)) == (State.EMPTY, State.EMPTY)


@pytest.mark.parametrize("lender_is", ["expired", "unreadable"])
def test_a_borrower_leaves_use_with_a_deleted_lender_that_had_no_cache(world, lender_is):
    world.validated()
    key = borrower(world)
    by_hand.pin(world.registry, TEAM, key, pinned=True)
    world.now += 31 * DAY
    retention.collect(world.registry, [TEAM], dry_run=False)
    assert (world.state(), world.state(key)) == (State.EMPTY, State.VALIDATED)
    if lender_is == "unreadable":
        world.store.put(TEAM.record(KEY), b"damaged")
    WITHDRAWALS["delete"](world)
    assert world.state(key) is State.EMPTY


def test_a_borrower_outlives_its_lenders_expiry_and_earlier_quarantines(world):
    world.validated()
    WITHDRAWALS["quarantine"](world), by_hand.release(world.registry, TEAM, KEY, "admin", discard=False)
    key = borrower(world)
    by_hand.pin(world.registry, TEAM, key, pinned=True)
    for _ in range(4):
        world.now += 31 * DAY
        retention.collect(world.registry, [TEAM], dry_run=False)
    assert [(entry.key, entry.view(world.now).state) for entry in world.entries()] == [(key, "Validated")]


def test_gc_completes_a_recall_that_was_interrupted(world):
    world.validated()
    key = borrower(world)
    world.registry.records.change(TEAM.record(KEY), lambda record: lifecycle.hold(record, "admin", "", world.now))
    assert lender(world, CHANGED | {"config.more": "1"}) is None
    assert [(each.key, each.action) for each in retention.collect(world.registry, [TEAM], dry_run=False)] == [
        (key, "recall")
    ]
    assert world.state(key) is State.EMPTY


def test_a_burst_in_a_large_namespace_lists_it_once_and_a_lender_withdrawn_meanwhile_still_recalls(world, monkeypatch):
    monkeypatch.setattr("warmstart.registry.searches._MANY_RECORDS", 1)
    world.validated()
    world.now += 10
    listed, items = [], world.store.items
    monkeypatch.setattr(world.store, "items", lambda folder: listed.append(folder) or items(folder))
    burst = [world.pod(factors={**FACTORS, "config.batch": "99"}) for _ in range(20)]
    assert all(pod.ask() and pod.borrow() for pod in burst)
    assert listed == [TEAM.folder("records")]
    world.now += 1
    by_hand.release(world.registry, TEAM, KEY, "me", discard=True)
    world.now += 1
    [loan] = burst[0].borrow()
    burst[0].publish(lenders=loan.lenders)
    assert world.record(burst[0].lease.key).live() == []
    world.now += 10
    assert burst[1].borrow() == []
