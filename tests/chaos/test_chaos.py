"""A short seeded run, proof that the checker can fail, and a site that is cut off."""

import asyncio
import contextlib

import pytest

from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, RemoteError, Unavailable
from moorline_common.kv.store import KvStore, key_of
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.network.leases import lease_of
from moorline_scheduler.store.lifecycle import Stored
from moorline_scheduler.store.workloads import BUCKET
from moorline_simulator.client import SimulatedClient
from tests.chaos.arena import NETS
from tests.chaos.checker import lease_in
from tests.chaos.members import Member
from tests.chaos.servers import Servers
from tests.chaos.trial import Trial
from tests.support import objects as o
from tests.support.waiting import eventually

_OTHER_ATTACHMENTS = [{"addresses": [{"address": "10.1.0.99/24"}, {"address": "fd00:1::99/120"}]}]


@pytest.mark.timeout(600)
async def test_a_short_storm_breaks_no_promise(tmp_path):
    async with Trial.running(tmp_path, 1) as trial:
        await trial.storm(1, 200, 8, print)
        assert await trial.verdict() == [] and len(trial.checker.runs) > 200


async def replicated(bus):
    async def opened():
        with contextlib.suppress(Unavailable):
            return await KvStore.open(bus, "race", int, 3)

    await bus.up()
    return await eventually(opened)


async def test_of_writers_that_race_on_a_replicated_key_only_one_wins(tmp_path):
    async with Servers.running(tmp_path) as servers, Bus.persistent(servers.url) as bus:
        store = await replicated(bus)
        for key in map(str, range(20)):
            revision = (await store.put(key, 0, 0)).revision
            racing = [store.delete(key, revision), *(store.put(key, n, revision) for n in range(3))]
            results = await asyncio.gather(store.put_all([(key, 9, revision)]), *racing, return_exceptions=True)
            assert sum(isinstance(each, Conflict) for each in (*results[0], *results[1:])) == 4


async def test_the_checker_finds_planted_faults(tmp_path):
    async with Trial.running(tmp_path, 0) as trial:
        arena, traffic = trial.arena, trial.traffic
        await traffic.submit("victim", 300)
        await traffic.until_bound("victim")
        ((home, _),) = trial.checker.runs["victim"].values()
        here, there = arena.ports[home], arena.ports["b" if home == "a" else "a"]
        pod, (claim,) = await here.get(kinds.POD, ("default", "victim")), (await here.list(kinds.CLAIM)).objects
        await traffic.submit("forgotten", 999)
        traffic.owed.add("forgotten")
        store = await KvStore.open(arena.hub.bus, BUCKET, Stored, 3)

        async def forgotten():
            entry = await store.get(key_of("Pod", "default", "forgotten"))
            return entry.value.verdict and not await store.delete(entry.key, entry.revision)

        await eventually(forgotten)
        node = (await there.list(kinds.NODE)).objects[0].name

        async def plant(name, like, claim):
            body = {"metadata": {"name": name, "namespace": "default", "annotations": like.metadata.annotations}}
            spec = {"nodeName": node, "resourceClaims": [{"name": "net", "resourceClaimName": claim.name}]}
            copy = await there.create(kinds.POD, body | {"spec": plain(like.spec) | spec})
            status = plain(claim.status)
            status["devices"][0]["data"] |= {"pod": name, "podUid": copy.uid, "node": node}
            await there.create(kinds.CLAIM, o.claim(f"stolen-by-{name}", {}, "default"))
            await there.update(kinds.CLAIM, ("default", f"stolen-by-{name}"), {"status": status}, status=True)

        await plant("victim", pod, claim)
        member = Member(arena, traffic, trial.checker, home, "peer")
        await member.start()
        pod = await here.get(kinds.POD, ("default", "peer-0"))
        claim = await here.get(kinds.CLAIM, ("default", pod.claim_names[0]))
        await member.stop(force=False, for_good=False)
        await plant("thief", pod, claim)
        trial.checker.bound(home, plain(pod), lease_in(kinds.CLAIM.body(claim)) | {"attachments": _OTHER_ATTACHMENTS})
        trial.checker.preempted("urgent", rival="victim", survivors=[])
        trial.checker.rolled_out("app", "app:2")
        for uid in "12":
            metadata = {"name": f"app-{uid}", "uid": uid, "ownerReferences": [{"kind": "Job", "uid": uid}]}
            metadata |= {"labels": {"app": "app"}, "annotations": {names.POD_OF: "Job/app"}}
            trial.checker.bound(home, {"metadata": metadata, "spec": {"containers": [{"image": "app:1"}]}}, None)

        async def kinds_found():
            found = {kind for kind, _ in await trial.verdict(0)}
            assert found == {
                "duplicate",
                "partial",
                "twice",
                "lost",
                "leak",
                "overtaken",
                "victims",
                "theft",
                "moved",
                "rerun",
                "reverted",
            }
            return True

        await eventually(kinds_found)


async def test_a_site_that_is_cut_off_starts_and_releases_its_own_pods_after_a_restart(tmp_path):
    async with Trial.running(tmp_path, 0) as trial:
        arena = trial.arena
        async with Bus.persistent(f"nats://127.0.0.1:{arena.links['agent-a'].port}") as bus:
            await bus.up()
            site = SimulatedClient.over(bus, "a")

            async def answered(call):
                try:
                    return await call
                except RemoteError as error:
                    raise AssertionError(error) from None

            async def granted():
                found = [await answered(site.get(kinds.SLICE, ("", f"moorline-subnet-{n}"))) for n in ("four", "six")]
                return all(each and each.spec.devices[0].capacity["ips"].value.nanos for each in found)

            async def lease():
                return lease_of(await answered(site.get(kinds.CLAIM, ("default", "net"))))

            async def running():
                return (await answered(site.get(kinds.POD, ("default", "own")))).status.phase == "Running"

            async def released():
                return await lease() is None

            await eventually(granted)
            arena.links["leaf"].cut()
            arena.processes["agent-a"].process.kill()
            arena.processes["agent-a"].process.wait()
            arena.processes["agent-a"].start()
            await eventually(granted)
            await site.create(kinds.CLAIM, o.claim("net", o.network(o.vlan(300, *NETS)), "default"))
            pod = await site.create(
                kinds.POD, o.pod("own", claims=["net"], namespace="default", schedulerName=names.SCHEDULER)
            )
            await eventually(running)
            assert len((await lease()).addresses) == 2
            await site.delete(kinds.POD, pod)
            await eventually(released)
