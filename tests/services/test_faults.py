"""Processes die, hang and come back, and accepted pods are still placed exactly once."""

import asyncio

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
