"""A scheduler whose mirror comes from a replica that disagrees with the stream's leader."""

import asyncio
import contextlib
import gc
import itertools
import weakref

import pytest

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Conflict, Unavailable
from moorline_common.kv.mirror import KvMirror
from moorline_common.kv.store import KvStore
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_scheduler import main
from moorline_scheduler.api.delete import DeleteApi
from moorline_scheduler.api.workload_pods import WorkloadPods
from moorline_scheduler.applications.fleet_view import FleetView
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.workloads import BUCKET, WorkloadStore, Write
from tests.support import objects as o
from tests.support.clock import VirtualClock
from tests.support.waiting import eventually

POD = o.pod("p", namespace="default")


async def test_a_scheduler_leaves_a_replica_that_numbers_records_differently(bus, monkeypatch, caplog):
    follow, shifts = KvStore.follow, itertools.chain([1000], itertools.repeat(0))

    async def renumbered(store):
        shift = next(shifts)
        async for entry in follow(store):
            yield entry._replace(revision=entry.revision + shift)

    async def considered():
        with contextlib.suppress(Unavailable):
            return [each for each in (await bus.call(subjects.LIST_PODS, m.ListPods())).pods if each.considered]

    monkeypatch.setattr(KvStore, "follow", renumbered)
    await (await WorkloadStore.open(bus, Clock(), 1)).write_all([Write(("default", "p"), Workload("id", POD, 0), 0)])
    async with task_scope() as tasks:
        tasks.create_task(main.main(bus, Health(), Clock(), config=main.SchedulerConfig()))
        await eventually(considered)
    assert "no longer agrees with the mirror about record Pod.default.p" in caplog.text


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


async def test_a_scheduler_that_starts_afresh_frees_its_old_mirror(bus, monkeypatch, no_collector):
    mirrors = []

    async def verify(mirror):
        mirrors.append(weakref.ref(mirror))
        if len(mirrors) == 1:
            raise Unavailable("the replicas disagree")

    monkeypatch.setattr(KvMirror, "verify", verify)
    monkeypatch.setattr("moorline_common.process.log.disabled", True)  # pytest would keep the error, and its frames
    async with task_scope() as tasks:
        tasks.create_task(main.main(bus, Health(), Clock(), config=main.SchedulerConfig()))
        await eventually(lambda: len(mirrors) > 1)
        assert mirrors[0]() is None and mirrors[1]() is not None


async def test_a_conflict_leaves_nothing_for_the_collector(bus, no_collector):
    store = await KvStore.open(bus, BUCKET, Stored, 1)
    await store.put("p", Workload("id", POD, 0), 0)
    try:
        await store.put("p", Workload("other", POD, 0), 0)
    except Conflict as error:
        lost = weakref.ref(error)
    assert lost() is None


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_deletion_that_never_arrives_is_told_from_one_that_is_late(bus, delivered):
    store, flowing = await KvStore.open(bus, BUCKET, Stored, 1), asyncio.Event()
    follow, mirror = store.follow, KvMirror(store, VirtualClock(), lambda *_: None)

    async def held_back():
        await flowing.wait()
        async for entry in follow():
            if entry.value or delivered:
                yield entry

    store.follow = held_back
    revision = await mirror.write("p", Workload("id", POD, 0), 0)
    await mirror.write("p", None, revision)
    with pytest.raises(Conflict):
        await mirror.write("p", Workload("other", POD, 0), revision)
    await mirror.write("q", Workload("id", o.pod("q", namespace="default"), 0), 0)
    async with task_scope() as tasks:
        tasks.create_task(mirror.run())
        asyncio.get_running_loop().call_soon(flowing.set)
        with (
            contextlib.nullcontext()
            if delivered
            else pytest.raises(Unavailable, match="no longer agrees with the mirror about")
        ):
            await mirror.verify()
    assert (mirror.entry("p").value is None) == delivered


async def test_a_pod_that_the_mirror_lacks_is_deleted_all_the_same(bus):
    store, pod = await KvStore.open(bus, BUCKET, Stored, 1), m.Reference("Pod", "default", "p")
    await WorkloadStore(store, Clock()).write_all([Write(("default", "p"), Workload("id", POD, 0), 0)])
    follow, workloads = store.follow, WorkloadStore(store, Clock())

    async def forgetful():
        async for entry in follow():
            yield entry._replace(value=None)

    clusters = ClusterHealth(Clock())
    view = FleetView(workloads.catalog, None, clusters, None, workloads.clusters_holding)
    store.follow, api = forgetful, DeleteApi(bus, workloads, clusters, WorkloadPods(bus, view), Clock())
    async with task_scope() as tasks:
        tasks.create_task(workloads.run())
        results = [(await api.delete(m.Delete((pod,)))).receipts[0].result for _ in range(2)]
    assert results == ["deleted", "absent"] and await store.entries() == []
