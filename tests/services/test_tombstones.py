"""Clearing ended pods, and the marks that deleted records leave, out of the bucket, on a real NATS server."""

import asyncio
import contextlib

import pytest

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_common.kv import tombstones
from moorline_common.kv.mirror import KvMirror
from moorline_common.kv.store import KvStore
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_model.applications.records import Applied
from moorline_scheduler import main
from moorline_scheduler.controllers.ttl import TtlController
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.workloads import BUCKET, WorkloadStore, Write
from tests.support import objects as o
from tests.support.waiting import eventually

KEPT = Applied(o.make("v1", "Namespace", "kept"))


@pytest.fixture
async def store(bus, monkeypatch):
    monkeypatch.setattr(tombstones, "KEEP_SECONDS", 0.5)
    return await KvStore.open(bus, BUCKET, Stored, 1)


async def make_marks(store, keys):
    for entry in await store.put_all([(key, KEPT, 0) for key in keys]):
        await store.delete(entry.key, entry.revision)


async def until_only(store, *keys):
    async def left():
        return await store.keys() == list(keys)

    await eventually(left)


@contextlib.asynccontextmanager
async def purging(store, clock=None):
    mirror = KvMirror(store, clock or Clock(), lambda *_: None)
    async with task_scope() as tasks:
        tasks.create_task(mirror.run())
        await mirror.catch_up()
        yield mirror


async def test_schedulers_purge_every_mark_but_the_last_message_and_no_record(bus, store):
    await store.put("live", KEPT, 0)
    await bus.client.request(f"$KV.{BUCKET}.newer", b'{"v": 99}')
    await make_marks(store, [f"before{number}" for number in range(300)])
    async with task_scope() as tasks:
        for _ in range(2):
            tasks.create_task(main.main(bus, health := Health(), Clock(), config=main.SchedulerConfig()))
        await eventually(lambda: health.ready)
        await make_marks(store, [*(f"after{number}" for number in range(300)), "last"])
        await until_only(store, "last", "live", "newer")


async def test_a_key_that_is_written_between_the_look_and_the_purge_keeps_its_record(store):
    await make_marks(store, ["again"])
    look = store._stored_at

    async def overtaken(revision):
        found = await look(revision)
        await store.put("again", KEPT, revision)
        return found

    store._stored_at = overtaken
    await store.purge_tombstone(await store.latest_revision())
    assert (await store.get("again")).value == KEPT


async def test_a_purge_moves_no_reader_past_what_it_has_yet_to_read(bus, store):
    reader = await bus.client.jetstream().pull_subscribe(f"$KV.{BUCKET}.>", "slow", stream=f"KV_{BUCKET}")
    await store.put("before", KEPT, 0)
    await make_marks(store, ["gone"])
    after = await store.put("after", KEPT, 0)
    await store.purge_tombstone(after.revision - 1)
    await store.put("last", KEPT, 0)
    assert await store.keys() == ["after", "before", "last"]
    assert (await reader.fetch(1))[0].subject == f"$KV.{BUCKET}.before"


async def test_marks_are_purged_many_at_a_time_and_then_forgotten(store):
    await make_marks(store, [f"gone{number}" for number in range(65)])
    purge, together = store.purge_tombstone, asyncio.Barrier(32)

    async def in_company(revision):
        await together.wait()
        await purge(revision)

    store.purge_tombstone = in_company
    clock = Clock()
    clock.monotonic = lambda: 0  # so that the marks fall due together, even if a pass comes while they are being read
    async with purging(store, clock) as mirror:
        marks = mirror.tombstones
        await eventually(lambda: len(marks) == 64 and marks._passes and marks._passes[-1][1] == marks._revisions[-1])
        clock.monotonic = lambda: 1
        await until_only(store, "gone64")
        await eventually(lambda: len(mirror.tombstones) == 0)


async def test_ended_pods_expire_many_at_a_time(store):
    workloads, together = WorkloadStore(store, Clock()), asyncio.Barrier(100)
    ended = [Workload("id", pod, 0, "ended") for pod in o.pods(100, namespace="default")]
    await workloads.write_all([Write(workload.key, workload, 0) for workload in ended])
    delete = store.delete

    async def in_company(*what):
        await together.wait()
        return await delete(*what)

    store.delete = in_company
    async with task_scope() as tasks:
        tasks.create_task(workloads.run())
        tasks.create_task(TtlController(workloads, ShardRing("alone", Clock()), Clock(), 0.1).run())
        await eventually(lambda: not workloads.workloads)


async def test_a_young_mark_outlasts_the_purge_of_an_old_one(store):
    clock = Clock()
    clock.monotonic = lambda: 0
    await make_marks(store, ["old", "young"])
    async with purging(store, clock) as mirror:
        passes = mirror.tombstones._passes
        await eventually(lambda: passes and passes[-1][1])
        clock.monotonic = lambda: 0.4
        await store.put("live", KEPT, 0)
        await eventually(lambda: len(mirror.tombstones) == 2 and passes[-1][1] == 4)
        assert await store.keys() == ["live", "old", "young"]
        clock.monotonic = lambda: 0.6
        await eventually(lambda: len(mirror.tombstones) < 2)
        assert await store.keys() == ["live", "young"]


async def test_a_purge_that_fails_is_tried_again_without_a_restart(store, caplog):
    await make_marks(store, ["gone", "last"])
    purge, failures = store.purge_tombstone, [Unavailable("JetStream: no answer")] * 2

    async def fail_twice(revision):
        if failures:
            raise failures.pop()
        await purge(revision)

    store.purge_tombstone = fail_twice
    async with purging(store):
        await until_only(store, "last")
    assert "the purge of deleted records: JetStream: no answer; trying again" in caplog.text


@pytest.mark.parametrize("live", [[], ["live"]])
async def test_a_scheduler_starts_on_a_bucket_whose_last_message_an_operator_has_purged(bus, store, live):
    await store.put_all([(key, KEPT, 0) for key in live])
    await make_marks(store, ["gone"])
    await bus.client.jetstream().purge_stream(f"KV_{BUCKET}", subject=f"$KV.{BUCKET}.gone")
    async with task_scope() as tasks:
        tasks.create_task(main.main(bus, health := Health(), Clock(), config=main.SchedulerConfig()))
        await eventually(lambda: health.ready)
        assert (await bus.call(subjects.LIST_PODS, m.ListPods())).pods == ()
    assert [entry.key for entry in await store.entries()] == live
