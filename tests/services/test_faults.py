"""Processes die, hang and come back, and accepted pods are still placed exactly once."""

import asyncio
import shutil

import pytest

from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import kinds, names
from tests.services.test_fleet import NET, held_in, placed
from tests.support import objects as o
from tests.support.planning import addresses, codes
from tests.support.waiting import eventually

TEMPLATE = o.template("net", o.network(o.macvlan(NET)))


@pytest.mark.parametrize("victim", ["scheduler-1", "agent-a", "ipam", "node-driver-a", "nats"])
async def test_a_kill_in_mid_flight_loses_and_doubles_nothing(fleet_of, victim):
    hosts = [o.host(f"{cluster}{n}", cluster) for cluster in "ab" for n in range(2)]
    async with fleet_of(hosts, o.subnet("net", NET), schedulers=2) as fleet:
        await fleet.apply(TEMPLATE, o.pods(200, "net"))
        await fleet.when(placed)
        fleet.kill(victim)
        if victim != "scheduler-1":  # the other scheduler has to take over
            fleet.child(victim).start()
        pods = await fleet.running_pods(200)
        bound, leases = await held_in(fleet, "a", "b")
        assert sorted(pod.name for pod in bound) == sorted(pods)
        leased = {lease.pod: [a.address for a in lease.attachments[0].addresses] for lease in leases}
        assert leased == {name: addresses(pod) for name, pod in pods.items()}
        assert len(leases) == len({address for each in leased.values() for address in each}) == 200


async def test_everything_comes_back_from_the_state_folder(fleet_of):
    async with fleet_of(o.host("n1", pods=1), o.subnet("net", NET)) as fleet:
        await fleet.apply(TEMPLATE, o.pods(2, "net"))
        before = await fleet.when(lambda pods: pods["p0"].phase == "Running" and codes(pods["p1"]))
    async with fleet_of() as fleet:
        await fleet.when(lambda pods: pods == before)
        await fleet.delete("p0")
        await fleet.when(lambda pods: list(pods) == ["p1"] and pods["p1"].phase == "Running")


async def test_a_hung_agent_holds_up_only_its_own_pods(fleet_of):
    async with fleet_of(o.host("a1", "a"), o.host("b1", "b")) as fleet:
        fleet.pause("agent-a")
        await fleet.apply(o.pods(5), o.pod("only-a", annotations={names.CLUSTERS: "a"}))
        pods = await fleet.when(lambda pods: len(placed(pods)) == 5 and codes(pods["only-a"]) == {"cluster-silent"})
        assert {pod.cluster for pod in placed(pods)} == {"b"}
        assert [each.state for each in await fleet.hub.clusters()] == ["silent", "ready"]
        fleet.resume("agent-a")
        await fleet.when(lambda pods: pods["only-a"].node == "a1")


async def test_a_silent_node_keeps_its_lease_until_it_answers(fleet_of):
    async with fleet_of(o.host("n1"), o.subnet("net", NET, rangeEnd="10.1.0.1")) as fleet:
        await fleet.apply(TEMPLATE, o.pods(2, "net"))
        await fleet.running_pods(1)
        fleet.kill("node-driver-default")
        cluster = fleet.cluster("default")
        await cluster.delete(kinds.POD, await cluster.get(kinds.POD, ("default", "p0")), force=True)
        pods = await fleet.when(lambda pods: "waiting for node n1" in (pods["p0"].reason or ""))
        assert addresses(pods["p0"]) == ["10.1.0.1/24"] and codes(pods["p1"]) == {"subnet-exhausted"}
        fleet.child("node-driver-default").start()
        await fleet.when(lambda pods: pods["p1"].phase == "Running" and addresses(pods["p1"]) == ["10.1.0.1/24"])


async def test_a_second_cluster_cannot_take_a_name(fleet_of):
    async with fleet_of(o.host("n1", "a")) as fleet:
        copy = fleet.stack.start("copy", "agent", "--cluster", "a", "--simulate")
        await eventually(lambda: copy.process.poll() is not None)
        assert copy.process.returncode == 2 and "the name 'a' belongs to the cluster whose" in copy.last_words()
        await fleet.apply(o.pod("p"))
        await fleet.running_pods(1)


async def test_the_last_address_reaches_the_cluster_that_needs_it_but_not_from_a_cut_off_one(fleet_of):
    def only_in(cluster):
        return o.pod(f"in-{cluster}", "net", annotations={names.CLUSTERS: cluster})

    async with fleet_of(o.host("a1", "a"), o.host("b1", "b"), o.subnet("net", NET, rangeEnd="10.1.0.1")) as fleet:
        await fleet.apply(TEMPLATE, only_in("a"))
        await fleet.running_pods(1)
        await fleet.delete("in-a")
        await fleet.used("net", 0)
        assert [share.cluster for share in (await fleet.hub.subnets())[0].clusters] == ["a"]
        fleet.pause("agent-a")
        await fleet.apply(only_in("b"))
        await fleet.when(lambda pods: "subnet-exhausted" in codes(pods["in-b"]))
        assert [share.cluster for share in (await fleet.hub.subnets())[0].clusters] == ["a"]
        fleet.resume("agent-a")
        await fleet.when(lambda pods: addresses(pods["in-b"]) == ["10.1.0.1/24"])


@pytest.mark.parametrize("backup", [True, False], ids=["rolled-back", "lost"])
async def test_a_hub_that_forgot_grants_nothing_until_every_cluster_has_reported(fleet_of, backup):
    def pinned(cluster, count, prefix):
        return o.pods(count, "net", prefix=prefix, annotations={names.CLUSTERS: cluster})

    async with fleet_of(o.host("a1", "a"), o.host("b1", "b"), o.subnet("net", NET, rangeEnd="10.1.0.30")) as fleet:
        store = fleet.stack.folder / "nats"
        await fleet.apply(TEMPLATE)
        fleet.pause("nats")
        shutil.copytree(store, store.with_name("backup"))
        fleet.resume("nats")
        await fleet.apply(pinned("b", 20, "b"))
        await fleet.running_pods(20)
        fleet.pause("agent-b")
        fleet.kill("nats")
        shutil.rmtree(store)
        if backup:
            shutil.copytree(store.with_name("backup"), store)
        fleet.child("nats").start()

        async def waits_for_b():
            await fleet.pods()
            return [each.waiting_for for each in await fleet.hub.subnets()] == [("b",)]

        await eventually(waits_for_b)
        await fleet.apply(TEMPLATE, pinned("a", 15, "a"))
        await fleet.when(lambda pods: all(pod.node or codes(pod) for pod in pods.values()))
        fleet.resume("agent-b")
        await fleet.when(
            lambda pods: (
                len(placed(pods)) == 30 and all(p.node or "subnet-exhausted" in codes(p) for p in pods.values())
            )
        )
        _, leases = await asyncio.wait_for(held_in(fleet, "a", "b"), 30)
        assert len(leases) == len({lease.attachments[0].addresses for lease in leases}) == 30


def lose_store(fleet, backup=None):
    fleet.kill("nats")
    fleet.kill("scheduler-1")
    shutil.rmtree(fleet.stack.folder / "nats")
    if backup:
        backup.rename(fleet.stack.folder / "nats")
    fleet.child("nats").start()
    fleet.child("scheduler-1").start()


async def test_a_hub_that_was_rolled_back_does_not_place_a_running_pod_again(fleet_of):
    async with fleet_of(o.node("a1", pods=1, cluster="a"), o.node("b1", pods=1, cluster="b")) as fleet:
        store, backup = fleet.stack.folder / "nats", fleet.stack.folder / "backup"
        await fleet.apply([o.pod(f"in-{name}", annotations={names.CLUSTERS: name}) for name in "ab"])
        await fleet.running_pods(2)
        await fleet.apply(o.pod("waiting"))
        await fleet.when(lambda pods: codes(pods["waiting"]))
        fleet.pause("nats")
        shutil.copytree(store, backup)
        fleet.resume("nats")
        await fleet.delete("in-b")
        await fleet.when(lambda pods: pods["waiting"].node == "b1")
        await fleet.delete("in-a")
        await fleet.when(lambda pods: "in-a" not in pods)

        lose_store(fleet, backup)
        pods = await fleet.when(lambda pods: pods["waiting"].node and pods["in-a"].state == "failed")
        assert pods["waiting"].node == "b1" and not (await fleet.cluster("a").list(kinds.POD)).objects


async def test_a_hub_that_lost_its_store_finds_its_pods_and_runs_none_twice(fleet_of):
    async with fleet_of(o.node("a1", cluster="a"), o.node("b1", cluster="b")) as fleet:
        await fleet.apply(o.pods(4))
        before = await fleet.running_pods(4)
        lose_store(fleet)
        await fleet.when(lambda pods: pods == before)
        receipts = await fleet.apply(o.pods(3), o.pod("p3", requests={"cpu": "1"}))
        assert [each.result for each in receipts] == ["unchanged"] * 3 + ["refused"]
        await fleet.delete("p0", "p3")
        await fleet.when(lambda pods: list(pods) == ["p1", "p2"])
        assert sorted(pod.name for pod in (await held_in(fleet, "a", "b"))[0]) == ["p1", "p2"]


async def test_a_restored_hub_finds_the_pods_that_were_made_anew_since(fleet_of):
    def pinned(name, cluster):
        return o.pod(name, annotations={names.CLUSTERS: cluster})

    async with fleet_of(o.node("a1", cluster="a"), o.node("b1", cluster="b")) as fleet:
        store, backup = fleet.stack.folder / "nats", fleet.stack.folder / "backup"
        await fleet.apply([pinned(name, "a") for name in ("moved", "stayed", "deleted")])
        await fleet.apply(pinned("pending", "nowhere"), pinned("edited", "nowhere"))
        await fleet.running_pods(3)
        await fleet.delete("deleted")
        await fleet.when(lambda pods: "deleted" not in pods)
        fleet.pause("nats")
        shutil.copytree(store, backup)
        fleet.resume("nats")
        await fleet.delete("moved", "stayed", "pending")
        await fleet.when(lambda pods: list(pods) == ["edited"])
        anew = [pinned("stayed", "a"), [pinned(name, "b") for name in ("moved", "deleted", "pending", "edited")]]
        await fleet.apply(anew)
        before = await fleet.running_pods(5)

        lose_store(fleet, backup)
        await fleet.when(lambda pods: pods == before)
        assert {each.result for each in await fleet.apply(anew)} == {"unchanged"}
        await fleet.delete(*before)
        await fleet.when(lambda pods: not pods)
        assert not (await held_in(fleet, "a", "b"))[0]


async def test_a_second_copy_of_a_pod_is_listed_once_the_first_is_deleted(fleet_of):
    async with fleet_of(o.node("a1", cluster="a"), o.node("b1", cluster="b")) as fleet:
        await fleet.apply(o.pod("twin", annotations={names.CLUSTERS: "a"}))
        await fleet.running_pods(1)
        fleet.kill("agent-a")
        lose_store(fleet)
        await fleet.when(lambda pods: not pods)
        await fleet.apply(o.pod("twin"))
        await fleet.when(lambda pods: pods["twin"].node == "b1")
        fleet.child("agent-a").start()
        await eventually(lambda: "default/twin that is not the recorded" in fleet.child("scheduler-1").log.read_text())
        assert (await fleet.pods())["twin"].node == "b1"
        await fleet.delete("twin")
        await fleet.when(lambda pods: pods["twin"].node == "a1")
        await fleet.delete("twin")
        await fleet.when(lambda pods: not pods)
        assert not (await held_in(fleet, "a", "b"))[0]


async def test_a_retired_cluster_gives_up_its_addresses_and_pods(fleet_of):
    async with fleet_of(o.host("a1", "a"), o.host("b1", "b"), o.subnet("net", NET, rangeEnd="10.1.0.1")) as fleet:
        await fleet.apply(TEMPLATE, o.pod("there", "net", annotations={names.CLUSTERS: "a"}))
        await fleet.running_pods(1)
        await fleet.apply(o.pod("next", "net"))
        assert "still answering" in (await fleet.command("retire", "a")).stderr
        fleet.kill("agent-a")
        await fleet.when(lambda pods: "cluster-silent" in codes(pods["next"]))
        assert (await fleet.command("audit")).returncode == 1
        assert (await fleet.command("retire", "a")).returncode == 0
        await fleet.when(lambda pods: pods["there"].state == "failed" and pods["next"].phase == "Running")
        assert await fleet.hub.cluster_names() == ["b"] and (await fleet.command("audit")).returncode == 0

        fleet.child("agent-a").start()  # the operator was wrong: its pod still runs

        async def audit():
            result = await fleet.command("audit")
            return (
                result.returncode == 1 and "10.1.0.1 is held by pod next on b/b1 and pod there on a/a1" in result.stdout
            )

        await eventually(audit)


async def test_two_ipam_processes_grant_nothing_twice(fleet_of):
    async with fleet_of([o.host(f"{cluster}1", cluster) for cluster in "abc"]) as fleet:
        fleet.stack.start("ipam-2", "ipam")
        await fleet.stack.ready()
        pinned = [o.pods(40, "net", prefix=cluster, annotations={names.CLUSTERS: cluster}) for cluster in "abc"]
        await fleet.apply(TEMPLATE, pinned, o.subnet("net", NET, rangeEnd="10.1.0.100"))
        pods = await fleet.when(
            lambda pods: (
                len(placed(pods)) >= 100 and all(p.node or "subnet-exhausted" in codes(p) for p in pods.values())
            )
        )
        assert sorted(a for pod in pods.values() for a in addresses(pod)) == sorted(
            f"10.1.0.{n}/24" for n in range(1, 101)
        )
        assert all(fleet.metrics(name)["moorline_ipam_phase_seconds_count", "publish"] for name in ("ipam", "ipam-2"))
        assert (await fleet.command("audit")).returncode == 0


async def test_a_service_that_is_told_to_stop_first_answers_the_request_in_hand(fleet_of):
    async with fleet_of(o.host("n1")) as fleet:
        await fleet.apply(o.pod("big", requests={"cpu": "99"}))
        await fleet.when(lambda pods: pods["big"].shortages)
        scheduler, overheard = fleet.child("scheduler-1"), await fleet.bus.client.subscribe(subjects.DIAGNOSE.pattern)
        await fleet.bus.client.flush()
        fleet.pause("agent-default")
        asking = asyncio.create_task(fleet.bus.call(subjects.EXPLAIN, m.Explain(("default", "big"))))
        await overheard.next_msg(60)
        scheduler.process.terminate()
        await eventually(lambda: "stopping" in scheduler.log.read_text())
        fleet.resume("agent-default")
        assert [each.cluster for each in (await asking).clusters] == ["default"]
        assert scheduler.process.wait(60) == 0
