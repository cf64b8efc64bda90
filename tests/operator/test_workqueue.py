import asyncio

from warmstart.errors import StoreError
from warmstart_operator import workqueue
from warmstart_operator.workqueue import WorkQueue


async def until(check):
    async with asyncio.timeout(30):
        while not check():
            await asyncio.sleep(0.001)


def test_the_back_off_doubles_up_to_a_minute():
    assert [workqueue.backoff(failures) for failures in (1, 2, 3, 7, 10_000)] == [1, 2, 4, 60, 60]


def test_each_key_has_its_own_back_off_which_a_success_resets(monkeypatch):
    waits, script = [], {"a": [False, False, True, False, True], "b": [False, True]}
    monkeypatch.setattr(workqueue, "backoff", lambda failures: waits.append(failures) or 0)

    async def reconcile(key):
        if not script[key].pop(0):
            raise StoreError("down")
        return 0 if script[key] else None

    async def main():
        queue = WorkQueue("try", reconcile)
        queue.add("a")
        queue.add("b")
        await until(lambda: not any(script.values()))

    asyncio.run(main())
    assert waits == [1, 1, 2, 1]


def test_changes_during_a_run_cause_one_more_and_hold_up_no_other_key():
    async def main():
        runs, gate = [], asyncio.Event()

        async def reconcile(key):
            runs.append(key)
            if key == "slow":
                await gate.wait()

        queue = WorkQueue("try", reconcile, stuck_seconds=0)
        for number in range(3):
            queue.add("slow")
            queue.add(number)
            await until(lambda number=number: number in runs)
        assert queue.stuck() == ["stuck for over 0 s trying to try slow"]
        gate.set()
        await until(lambda: runs.count("slow") > 1)
        queue.add("last")
        await until(lambda: "last" in runs)
        assert (runs, queue.stuck()) == (["slow", 0, 1, 2, "slow", "last"], [])

    asyncio.run(main())
