"""Controllers, retries and locks, on virtual time."""

import asyncio

import pytest

from moorline_common.errors import Conflict, Rejected, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.coalescer import Coalescer
from moorline_common.runtime.controller import Controller, PeriodicController, Requeue
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.retry import retry_on_conflict, retry_with_backoff
from tests.support.waiting import eventually

BACKOFF = Backoff(first=1, longest=4)


def test_a_backoff_doubles_up_to_its_bound_after_any_number_of_failures():
    assert [BACKOFF.delay(failures) for failures in (1, 2, 3, 4, 10**6)] == [1, 2, 4, 4, 4]


@pytest.mark.parametrize("error", [Unavailable("no answer"), KeyError("a bug")], ids=["remote", "unexpected"])
async def test_an_error_backs_off_its_own_key_and_no_other(clock, background, error):
    calls = []

    async def reconcile(key):
        calls.append((key, clock.now))
        if key == "bad" and clock.now < 5:
            raise error

    controller = Controller("thing", reconcile, clock, backoff=BACKOFF)
    controller.add("bad")
    controller.add("good")
    background(controller.run())
    await clock.advance(2)
    controller.add("good")
    await clock.advance(100)
    assert calls == [("bad", 0), ("good", 0), ("bad", 1), ("good", 2), ("bad", 3), ("bad", 7)]


async def test_a_success_resets_the_backoff(clock, background):
    times, failures = [], iter([True, True, False, True, False])

    async def reconcile(_):
        times.append(clock.now)
        if next(failures):
            raise Conflict

    controller = Controller("thing", reconcile, clock, backoff=BACKOFF)
    controller.add("a")
    background(controller.run())
    await clock.advance(10)
    controller.add("a")
    await clock.advance(10)
    assert times == [0, 1, 3, 10, 11]


async def test_a_key_that_is_added_during_its_reconcile_gets_one_more_and_never_two_at_once(clock, background):
    starts = []

    async def reconcile(_):
        starts.append(clock.now)
        await clock.sleep(5)

    controller = Controller("thing", reconcile, clock, workers=4)
    controller.add("a")
    background(controller.run())
    for _ in range(3):
        await clock.advance(1)
        controller.add("a")
    await clock.advance(100)
    assert starts == [0, 5]


async def test_a_requeue_comes_after_its_delay_unless_the_key_is_added_sooner(clock, background):
    times = []

    async def reconcile(_):
        times.append(clock.now)
        return Requeue(10) if len(times) < 3 else None

    controller = Controller("thing", reconcile, clock)
    controller.add("a")
    background(controller.run())
    await clock.advance(12)
    controller.add("a")
    await clock.advance(100)
    assert times == [0, 10, 12]


async def test_a_failure_that_goes_on_is_a_warning_once(clock, background, caplog):
    async def reconcile(_):
        raise Unavailable("no answer")

    controller = Controller("the status of pod", reconcile, clock)
    controller.add(("default", "p"))
    background(controller.run())
    await clock.advance(60)
    assert caplog.messages == ["the status of pod default/p: no answer; trying again"]


async def test_a_burst_of_triggers_costs_a_periodic_controller_one_more_call(clock, background):
    times = []

    async def reconcile():
        times.append(clock.now)

    controller = PeriodicController("thing", reconcile, clock, period=10, pause=2)
    background(controller.run())
    await clock.advance(1)
    for _ in range(5):
        controller.trigger()
    await clock.advance(22)
    assert times == [0, 2, 12, 22]


async def test_a_write_is_repeated_after_a_conflict_and_told_to_read_again():
    calls = []

    async def attempt(is_retry):
        calls.append(is_retry)
        if len(calls) < 3:
            raise Conflict
        return "written"

    assert await retry_on_conflict(attempt) == "written" and calls == [False, True, True]


@pytest.mark.parametrize(
    ("raised", "settings", "expected", "tries"),
    [(Conflict, {}, Conflict, 3), (Conflict, {"contended": "busy"}, Unavailable, 3), (Rejected, {}, Rejected, 1)],
)
async def test_only_conflicts_are_retried_and_only_so_often(raised, settings, expected, tries):
    calls = []

    async def attempt(is_retry):
        calls.append(is_retry)
        raise raised

    with pytest.raises(expected):
        await retry_on_conflict(attempt, tries=3, **settings)
    assert len(calls) == tries


async def test_a_retry_waits_longer_each_time_until_it_is_told_to_stop(clock):
    times = []

    async def attempt():
        times.append(clock.now)
        raise Unavailable

    retrying = asyncio.create_task(retry_with_backoff(attempt, clock, BACKOFF, lambda _, failures: failures < 5))
    await clock.advance(100)
    assert times == [0, 1, 3, 7, 11] and isinstance(retrying.exception(), Unavailable)


async def test_a_keyed_lock_serves_its_waiters_in_order_and_skips_one_that_gave_up(clock):
    locks, holders = KeyedLock(), []

    async def work(name, key="a"):
        async with locks.hold(key):
            holders.append((name, clock.now))
            await clock.sleep(1)

    tasks = [asyncio.create_task(work(name)) for name in ("first", "quitter", "last")]
    tasks.append(asyncio.create_task(work("other", "b")))
    await clock.advance()
    tasks[1].cancel()
    await clock.advance(5)
    assert holders == [("first", 0), ("other", 0), ("last", 1)] and not locks.is_locked("a")


async def test_a_lock_that_is_not_free_in_time_is_unavailable_and_stays_with_its_holder():
    locks = KeyedLock()
    assert locks.try_acquire("a") and not locks.try_acquire("a")
    with pytest.raises(Unavailable):
        await locks.acquire("a", timeout=0)
    locks.release("a")
    assert not locks.is_locked("a")


async def test_calls_that_come_during_a_batch_share_the_next_and_outlive_a_cancelled_caller():
    batches, gates = [], asyncio.Queue()

    async def double(items):
        batches.append(list(items))
        await gates.get()
        if 9 in items:
            raise Unavailable("no answer")
        return [2 * item for item in items]

    coalescer = Coalescer(double)
    first, second, third = (asyncio.create_task(coalescer.call(item)) for item in (1, 2, 3))
    await eventually(lambda: batches)
    gates.put_nowait(None)
    assert await first == 2
    await eventually(lambda: len(batches) == 2)
    second.cancel()
    await eventually(lambda: len(batches) == 3)
    failing = asyncio.gather(coalescer.call(9), coalescer.call(4), return_exceptions=True)
    for _ in range(2):
        gates.put_nowait(None)
    assert await third == 6
    assert [type(outcome) for outcome in await failing] == [Unavailable, Unavailable]
    assert batches[:3] == [[1], [2, 3], [2, 3]]
