"""One contract for the cluster port, held by the Kubernetes adapter and by the simulated one, near and far."""

import asyncio
import contextlib
import uuid
from unittest import mock

import pytest

from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import CONFLICT, EXPIRED, INVALID, NOT_FOUND, ApiError, guarded
from moorline_kube.informer import Informer
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.k8s.claims import DeviceStatus
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from moorline_simulator.journal import Journal
from tests.support import objects as o
from tests.support.clock import VirtualClock
from tests.support.waiting import eventually

ALLOCATION = {"devices": {"results": [{"request": "net1", "driver": names.DRIVER, "pool": "n1", "device": "eth0"}]}}


@pytest.fixture(params=["kubernetes", "simulated", "simulated-over-nats"])
def opened(request):
    @contextlib.asynccontextmanager
    async def over_nats(stack):
        async with Bus.connected(stack.url) as bus, bus.serving(subjects.SIMULATED_API, SimulatedApi(), "c"):
            yield SimulatedClient.over(bus, "c")

    if request.param == "kubernetes":
        return RestClient.open(request.getfixturevalue("shared_plane").kubeconfig)
    if request.param == "simulated":
        return contextlib.nullcontext(SimulatedClient(SimulatedApi()))
    return over_nats(request.getfixturevalue("nats"))


def unique():
    return f"x{uuid.uuid4().hex[:10]}"


def new_pod(**settings):
    return o.pod(unique(), namespace="default", **settings)


def new_claim(**metadata):
    body = o.claim(unique(), o.network(o.macvlan() | {"note": "a < b && c > d", "z": 1, "a": 2}), namespace="default")
    return body | {"metadata": body["metadata"] | metadata}


@contextlib.contextmanager
def refused(status):
    with pytest.raises(ApiError) as caught:
        yield
    assert caught.value.status == status, caught.value


async def test_created_objects_can_be_read_and_listed(opened):
    async with opened as port:
        created = await port.create(kinds.POD, body := new_pod(labels={"a": "b"}))
        assert created.uid and created.metadata.labels == {"a": "b"} and created.status.phase == "Pending"
        assert await port.get(kinds.POD, created.key) == created
        assert created in (await port.list(kinds.POD)).objects
        assert await port.get(kinds.POD, ("default", "absent")) is None
        with refused(CONFLICT):
            await port.create(kinds.POD, body)


async def test_a_long_list_is_whole(opened):
    async with opened as port:
        made = {unique() for _ in range(520)}
        for name in made:
            await port.create(kinds.CONFIG_MAP, {"metadata": {"namespace": "default", "name": name}})
        listed = [each.name for each in (await port.list(kinds.CONFIG_MAP)).objects if each.name in made]
        assert sorted(listed) == sorted(made)


async def test_a_write_from_an_old_version_fails(opened):
    async with opened as port:
        claim = await port.create(kinds.CLAIM, new_claim())
        await port.update(kinds.CLAIM, claim.key, guarded(claim, {"metadata": {"labels": {"a": "1"}}}))
        with refused(CONFLICT):
            await port.update(
                kinds.CLAIM, claim.key, guarded(claim, {"status": {"allocation": ALLOCATION}}), status=True
            )
        with refused(CONFLICT):
            await port.delete(kinds.CLAIM, claim, unchanged=True)
        with refused(NOT_FOUND):
            await port.update(kinds.CLAIM, ("default", "absent"), {})


async def test_status_and_the_rest_are_written_apart(opened):
    async with opened as port:
        both = {"metadata": {"labels": {"a": "1"}}, "status": {"allocation": ALLOCATION}}
        claim = await port.create(kinds.CLAIM, new_claim() | {"status": both["status"]})
        assert claim.status.allocation is None
        assert (await port.update(kinds.CLAIM, claim.key, both)).status.allocation is None
        both["metadata"]["labels"]["a"] = "2"
        written = await port.update(kinds.CLAIM, claim.key, both, status=True)
        assert written.status.allocation and written.metadata.labels == {"a": "1"}


async def test_an_allocation_can_be_cleared_but_not_changed(opened):
    async with opened as port:
        claim = await port.create(kinds.CLAIM, new_claim())
        consumer = [{"resource": "pods", "name": "p", "uid": "u"}]
        with refused(INVALID):
            await port.update(kinds.CLAIM, claim.key, {"status": {"reservedFor": consumer}}, status=True)
        await port.update(kinds.CLAIM, claim.key, {"status": {"allocation": ALLOCATION}}, status=True)
        other = {"devices": {"results": [ALLOCATION["devices"]["results"][0] | {"device": "eth1"}]}}
        with refused(INVALID):
            await port.update(kinds.CLAIM, claim.key, {"status": {"allocation": other}}, status=True)
        cleared = await port.update(kinds.CLAIM, claim.key, {"status": {"allocation": None}}, status=True)
        assert cleared.status.allocation is None


async def test_a_finalizer_holds_a_claim_whatever_characters_its_config_has(opened):
    async with opened as port:
        claim = await port.create(kinds.CLAIM, new_claim(finalizers=[names.LEASE_FINALIZER]))
        await port.delete(kinds.CLAIM, claim)
        assert (await port.get(kinds.CLAIM, claim.key)).metadata.deletion_timestamp
        await port.update(kinds.CLAIM, claim.key, {"metadata": {"finalizers": []}})
        assert await port.get(kinds.CLAIM, claim.key) is None
        await port.delete(kinds.CLAIM, claim)


async def test_a_bind_needs_the_very_pod_it_was_decided_for(opened):
    async with opened as port:
        first = await port.create(kinds.POD, body := new_pod())
        await port.delete(kinds.POD, first)
        second = await port.create(kinds.POD, body)
        with refused(CONFLICT):
            await port.bind(first, "n1")
        with refused(CONFLICT):
            await port.delete(kinds.POD, first)
        touched = await port.update(kinds.POD, second.key, {"metadata": {"annotations": {"a": "b"}}})
        with refused(CONFLICT):
            await port.bind(second, "n1")
        await port.bind(touched, "n1", {"c": "d"})
        bound = await port.get(kinds.POD, second.key)
        assert (bound.spec.node_name, bound.metadata.annotations) == ("n1", {"a": "b", "c": "d"})
        with refused(CONFLICT):
            await port.bind(bound, "n2")


async def test_a_bound_pod_waits_for_its_kubelet_to_go(opened):
    async with opened as port:
        node = await port.create(kinds.NODE, o.node(unique()))
        pod = await port.create(kinds.POD, new_pod(nodeName=node.name))
        await port.delete(kinds.POD, pod)
        assert (await port.get(kinds.POD, pod.key)).metadata.deletion_timestamp
        await port.delete(kinds.POD, pod, force=True)
        assert await port.get(kinds.POD, pod.key) is None


@pytest.mark.parametrize(("finalizer", "kept"), [(names.KUBERNETES_FINALIZER, False), (names.LEASE_FINALIZER, True)])
async def test_only_kubernetes_own_finalizer_lets_it_clear_an_ended_pods_allocation(opened, finalizer, kept):
    async with opened as port:
        claim = await port.create(kinds.CLAIM, new_claim(finalizers=[finalizer]))
        pod = await port.create(kinds.POD, new_pod(claims=[claim.name]))
        status = {"allocation": ALLOCATION, "reservedFor": [{"resource": "pods", "name": pod.name, "uid": pod.uid}]}
        await port.update(kinds.CLAIM, claim.key, {"status": status}, status=True)
        await port.delete(kinds.POD, pod, force=True)

        async def unreserved():
            current = await port.get(kinds.CLAIM, claim.key)
            return not current.status.reserved_for and current

        assert bool((await eventually(unreserved)).status.allocation) == kept


async def test_a_watch_gives_every_change_after_a_listing_in_order(opened):
    async with opened as port:
        version = (await port.list(kinds.CLAIM)).version
        claim = await port.create(kinds.CLAIM, new_claim())
        await port.update(kinds.CLAIM, claim.key, {"metadata": {"labels": {"a": "1"}}})
        await port.delete(kinds.CLAIM, claim)
        seen = []
        async with contextlib.aclosing(port.watch(kinds.CLAIM, version)) as changes:
            async for change in changes:
                if change.object and change.object.uid == claim.uid:
                    seen.append((change.object.metadata.labels, change.deleted))
                    if change.deleted:
                        break
        assert seen == [({}, False), ({"a": "1"}, False), ({"a": "1"}, True)]


async def test_the_cache_never_steps_back(opened):
    async with opened as port, task_scope() as tasks:
        cache = Informer(port, [kinds.CLAIM], Clock())
        tasks.create_task(cache.run())
        await cache.synced()
        old = await port.create(kinds.CLAIM, new_claim())
        new = await port.update(kinds.CLAIM, old.key, {"metadata": {"labels": {"a": "1"}}})
        await eventually(lambda: cache.of(kinds.CLAIM).get(old.key) == new)
        cache.put(kinds.CLAIM, old)
        assert cache.of(kinds.CLAIM)[old.key] == new
        await port.delete(kinds.CLAIM, new)
        await eventually(lambda: old.key not in cache.of(kinds.CLAIM))
        cache.put(kinds.CLAIM, new)
        assert old.key not in cache.of(kinds.CLAIM)


async def test_the_cache_forgets_a_deletion_after_five_minutes():
    clock, port = VirtualClock(), SimulatedClient(SimulatedApi())
    cache, pods = Informer(port, [kinds.POD], clock), [await port.create(kinds.POD, new_pod()) for _ in range(3)]
    for pod, second in zip(pods, (0, 2, 301), strict=True):
        clock.now = second
        cache.drop(kinds.POD, pod)
    for pod in pods:
        cache.put(kinds.POD, pod)
    assert list(cache.of(kinds.POD).values()) == pods[:1]


async def test_a_simulated_cluster_outlives_its_process(tmp_path):
    with Journal.open(tmp_path) as journal:
        port = SimulatedClient(SimulatedApi(journal, [o.node("n1")]))
        before, identity = await port.list(kinds.POD), await port.get(kinds.NAMESPACE, ("", "kube-system"))
        kept, dropped = await port.create(kinds.POD, new_pod()), await port.create(kinds.POD, new_pod())
        await port.delete(kinds.POD, dropped)
    with (tmp_path / "cluster.v1.jsonl").open("ab") as file:
        file.write(b'[{"kind": "Pod", "cut sho')
    with Journal.open(tmp_path) as journal:
        port = SimulatedClient(SimulatedApi(journal, [o.node("ignored")]))
        assert (await port.list(kinds.POD)).objects == [kept]
        assert [node.name for node in (await port.list(kinds.NODE)).objects] == ["n1"]
        assert (await port.get(kinds.NAMESPACE, identity.key)).uid == identity.uid
        with refused(EXPIRED):
            await anext(port.watch(kinds.POD, before.version))


async def test_a_simulated_cluster_s_journal_is_compacted_while_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("moorline_simulator.journal._LEAST_BYTES", 10_000)
    with Journal.open(tmp_path) as journal:
        port, kept = SimulatedClient(SimulatedApi(journal)), []
        for number in range(200):
            kept.append(await port.create(kinds.POD, new_pod()))
            if number % 50:
                await port.delete(kinds.POD, kept.pop())
            assert (tmp_path / "cluster.v1.jsonl").stat().st_size < 12_000
        version = (await port.list(kinds.POD)).version
    with Journal.open(tmp_path) as journal:
        after = await SimulatedClient(SimulatedApi(journal)).list(kinds.POD)
    assert after.objects == sorted(kept, key=lambda pod: pod.key) and int(after.version) > int(version)


async def test_a_simulated_cluster_forgets_old_writes_and_old_events():
    clock = VirtualClock()
    port = SimulatedClient(SimulatedApi(clock=clock))
    start, written = (await port.list(kinds.POD)).version, []
    for second in (0, 60, 100):
        clock.now = second
        written.append(await port.create(kinds.POD, new_pod()))
    with refused(EXPIRED):
        await anext(port.watch(kinds.POD, start))
    assert (await anext(port.watch(kinds.POD, written[0].metadata.resource_version))).object == written[1]

    for number in range(1010):
        await port.create(kinds.EVENT, {"metadata": {"namespace": "default", "name": f"e{number}"}})
    assert {event.name for event in (await port.list(kinds.EVENT)).objects} == {f"e{n}" for n in range(10, 1010)}


async def test_scaling_has_a_precondition_and_can_reach_zero(opened):
    async with opened as port:
        kind = await port.served(kinds.Kind("Deployment", "apps/v1beta9", "", True, kinds.GROUPS[0].type))
        body = o.workload("Deployment", unique(), replicas=1, paused=True)
        made = await port.create(kind, {"metadata": body["metadata"] | {"namespace": "default"}, "spec": body["spec"]})

        async def scaled():
            with contextlib.suppress(ApiError):  # its controller writes too
                return await port.scale(kind, await port.get(kind, made.key), 0)

        assert await eventually(scaled) != made.metadata.resource_version
        with refused(CONFLICT):
            await port.scale(kind, made, 5)
        assert (await port.get(kind, made.key)).spec.replicas == 0


async def test_a_list_can_be_kept_to_one_node(opened):
    async with opened as port:
        node = unique()
        there, _ = [await port.create(kinds.POD, new_pod(nodeName=name)) for name in (node, unique())]
        assert [pod.uid for pod in (await port.list(kinds.POD, node=node)).objects] == [there.uid]


async def test_an_eviction_is_graceful_and_spares_a_namesake(opened):
    async with opened as port:
        first = await port.create(kinds.POD, body := new_pod(nodeName="n1"))
        await port.evict(first)
        assert (await port.get(kinds.POD, first.key)).metadata.deletion_timestamp
        await port.delete(kinds.POD, first, force=True)
        second = await port.create(kinds.POD, body)
        with pytest.raises(ApiError) as refusal:
            await port.evict(first)
        assert refusal.value.status == CONFLICT
        assert await port.get(kinds.POD, first.key) == second


async def test_a_device_status_without_conditions_is_decoded_in_one_pass(opened, monkeypatch):
    device = {"driver": names.DRIVER, "pool": "n1", "device": "eth0"}
    async with opened as port:
        claim = await port.create(kinds.CLAIM, new_claim())
        monkeypatch.delattr("moorline_model.codec.without_nulls")
        patch = {"status": {"allocation": ALLOCATION, "devices": [device]}}
        assert (await port.update(kinds.CLAIM, claim.key, patch, status=True)).status.devices == (
            DeviceStatus(**device),
        )


@pytest.mark.parametrize("few", [0, 1000], ids=["by the missed changes", "by a new list"])
async def test_a_cache_whose_watch_is_stuck_can_catch_up(opened, monkeypatch, few):
    async def stuck(*_):
        await asyncio.Future()
        yield

    monkeypatch.setattr("moorline_kube.informer._FEW_OBJECTS", few)
    async with opened as port, task_scope() as tasks:
        changed, deleted = [await port.create(kinds.CLAIM, new_claim()) for _ in range(2)]
        monkeypatch.setattr(port, "watch", stuck)
        cache = Informer(port, [kinds.CLAIM], Clock())
        tasks.create_task(cache.run())
        await cache.synced()
        changed = await port.update(kinds.CLAIM, changed.key, {"metadata": {"labels": {"a": "1"}}})
        await port.delete(kinds.CLAIM, deleted)
        created = await port.create(kinds.CLAIM, new_claim())
        await port.create(kinds.POD, new_pod())  # the present is now past the last change to a claim
        cached = cache.of(kinds.CLAIM)
        assert deleted.key in cached and created.key not in cached
        await cache.catch_up({})
        assert [cached.get(claim.key) for claim in (changed, deleted, created)] == [changed, None, created]


@pytest.mark.parametrize("case", ["sound", "server's cache is stuck", "marker is deleted", "no marker"])
async def test_a_cache_is_listed_again_unless_a_watch_shows_the_write_to_its_marker(opened, monkeypatch, case):
    async def stuck(*_):
        await asyncio.Future()
        yield

    async def quiet(*_):
        for change in ():
            yield change

    monkeypatch.setattr("moorline_kube.informer._FEW_OBJECTS", 0)
    async with opened as port, task_scope() as tasks:
        marker = await port.create(kinds.CLAIM, new_claim())
        monkeypatch.setattr(port, "watch", stuck)
        cache = Informer(port, [kinds.CLAIM], Clock())
        tasks.create_task(cache.run())
        await cache.synced()
        created = await port.create(kinds.CLAIM, new_claim())
        if case == "marker is deleted":
            await port.delete(kinds.CLAIM, marker)
        if case != "sound":
            monkeypatch.setattr(port, "missed", quiet)
        monkeypatch.setattr(port, "list", mock.AsyncMock(wraps=port.list))
        await cache.catch_up({kinds.CLAIM: None if case == "no marker" else marker.key})
        assert cache.of(kinds.CLAIM).get(created.key) == created
        assert port.list.await_count == (case != "sound")
