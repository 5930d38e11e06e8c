"""The hub's store is lost or rolled back, or a cluster is given up on, and silence is never taken for proof."""

import asyncio
import shutil

import pytest

from moorline_cli.local.processes import stop
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_model import kinds, names
from tests.services.test_fleet import NET, held_in, placed
from tests.support import objects as o
from tests.support.applications import Sites, shares, workload
from tests.support.planning import codes
from tests.support.waiting import eventually

TEMPLATE = o.template("net", o.network(o.macvlan(NET)))
TWO_CLUSTERS = [o.host("a1", "a"), o.host("b1", "b")]


def only_in(cluster, name, *templates):
    return o.pod(name, *templates, annotations={names.CLUSTERS: cluster})


async def until_awaited(fleet, *clusters):
    async def awaited():
        await fleet.pods()
        return (await fleet.hub.call(subjects.LIST_CLUSTERS, m.Empty())).awaited == clusters

    await eventually(awaited)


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


def snapshot(fleet):
    backup = fleet.stack.folder / "backup"
    fleet.pause("nats")
    shutil.copytree(fleet.stack.folder / "nats", backup)
    fleet.resume("nats")
    return backup


async def snapshot_then_place_the_waiting_pod(fleet):
    """In the snapshot, both clusters are full and `waiting` is pending. Afterwards only `waiting` runs, on b1."""
    await fleet.apply(only_in("a", "in-a"), only_in("b", "in-b"))
    await fleet.running_pods(2)
    await fleet.apply(o.pod("waiting"))
    await fleet.when(lambda pods: codes(pods["waiting"]))
    backup = snapshot(fleet)
    await fleet.delete("in-b")
    await fleet.when(lambda pods: pods["waiting"].node == "b1")
    await fleet.delete("in-a")
    await fleet.when(lambda pods: "in-a" not in pods)
    return backup


async def test_a_hub_that_was_rolled_back_does_not_place_a_running_pod_again(fleet_of):
    async with fleet_of(o.node("a1", pods=1, cluster="a"), o.node("b1", pods=1, cluster="b")) as fleet:
        backup = await snapshot_then_place_the_waiting_pod(fleet)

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
        await fleet.apply([pinned(name, "a") for name in ("moved", "stayed", "deleted")])
        await fleet.apply(pinned("pending", "nowhere"), pinned("edited", "nowhere"))
        await fleet.running_pods(3)
        await fleet.delete("deleted")
        await fleet.when(lambda pods: "deleted" not in pods)
        backup = snapshot(fleet)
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


async def test_a_restored_hub_neither_places_nor_deletes_a_pod_that_a_late_site_may_run(fleet_of):
    async with fleet_of(o.node("a1", pods=1, cluster="a"), o.node("b1", pods=1, cluster="b")) as fleet:
        backup = await snapshot_then_place_the_waiting_pod(fleet)

        fleet.pause("agent-b")
        lose_store(fleet, backup)
        await until_awaited(fleet, "b")
        await fleet.when(lambda pods: pods["in-a"].state == "failed" and codes(pods["waiting"]) == {"hub-recovering"})
        await fleet.apply(only_in("a", "unaffected"))
        await fleet.when(lambda pods: pods["unaffected"].node == "a1")
        refused = await fleet.command("delete", "waiting", "--wait=0")
        assert refused.returncode == 1 and "b has yet to say whether it runs the pod" in refused.stderr
        assert "the hub is recovering" in (await fleet.command("explain", "waiting")).stdout
        fleet.resume("agent-b")
        await fleet.when(lambda pods: pods["waiting"].node == "b1")
        assert sorted(pod.name for pod in (await held_in(fleet, "a", "b"))[0]) == ["unaffected", "waiting"]


async def test_a_restored_hub_loses_no_delete_of_a_pod_that_has_moved_to_a_late_site(fleet_of):
    moved = ("was-placed", "was-pending")
    async with fleet_of(o.node("a1", cluster="a"), o.node("b1", cluster="b")) as fleet:
        await fleet.apply(only_in("a", "was-placed"), only_in("a", "stayed"), only_in("nowhere", "was-pending"))
        await fleet.running_pods(2)
        backup = snapshot(fleet)
        await fleet.delete(*moved)
        await fleet.when(lambda pods: list(pods) == ["stayed"])
        await fleet.apply([only_in("b", name) for name in moved])
        await fleet.running_pods(3)

        fleet.pause("agent-b")
        lose_store(fleet, backup)
        await until_awaited(fleet, "b")
        await fleet.apply(only_in("nowhere", "new"))
        references = [m.Reference("Pod", "default", name) for name in (*moved, "stayed", "new")]
        receipts = await fleet.hub.delete(references)
        assert [receipt.result for receipt in receipts] == ["refused"] * 2 + ["deleted"] * 2
        assert all("b has yet to say" in receipt.message for receipt in receipts[:2])
        fleet.resume("agent-b")
        await until_awaited(fleet)
        await fleet.delete(*moved)
        await fleet.when(lambda pods: not pods)
        assert not (await held_in(fleet, "a", "b"))[0]


async def test_a_restored_hub_does_not_trust_the_clusters_that_an_old_record_allows(fleet_of):
    async with fleet_of(o.node("a1", pods=1, cluster="a"), o.node("b1", cluster="b")) as fleet:
        await fleet.apply(only_in("a", "filler"))
        await fleet.running_pods(1)
        await fleet.apply(only_in("a", "edited"))
        await fleet.when(lambda pods: codes(pods["edited"]))
        backup = snapshot(fleet)
        await fleet.apply(only_in("b", "edited"))
        await fleet.running_pods(2)
        await fleet.delete("filler")
        await fleet.when(lambda pods: "filler" not in pods)

        fleet.pause("agent-b")
        lose_store(fleet, backup)
        await until_awaited(fleet, "b")
        pods = await fleet.when(lambda pods: pods["edited"].node or codes(pods["edited"]) == {"hub-recovering"})
        assert not pods["edited"].node
        fleet.resume("agent-b")
        await fleet.when(lambda pods: pods["edited"].node == "b1")
        assert [pod.name for pod in (await held_in(fleet, "a", "b"))[0]] == ["edited"]


async def test_a_restored_hub_does_not_start_a_stateful_set_in_the_cluster_that_it_has_left(fleet_of):
    in_a, in_b = (workload("StatefulSet", "db", place={"clusters": cluster}) for cluster in "ab")
    async with Sites.running(fleet_of, TWO_CLUSTERS) as sites:
        await sites.ready(in_a)
        backup = snapshot(sites.fleet)
        await sites.apply(in_b)
        await sites.until_in(in_b, "b")
        await sites.until_running("db", a=0, b=1)

        sites.fleet.pause("agent-b")
        lose_store(sites.fleet, backup)
        await until_awaited(sites.fleet, "b")
        report = await sites.when(in_a, lambda report: report.state == "ready" or "recovering" in (report.reason or ""))
        assert not shares(report) and not await sites.live("a", in_a)
        sites.fleet.resume("agent-b")
        await sites.when(in_b, lambda report: shares(report) == {"b": 1})
        assert await sites.having(in_b) == ["b"]


async def test_a_dead_site_and_a_clean_restart_of_nats_stop_nothing(fleet_of):
    async with fleet_of(TWO_CLUSTERS, o.subnet("net", NET)) as fleet:
        await fleet.apply(TEMPLATE, only_in("b", "first", "net"))
        await fleet.running_pods(1)
        fleet.kill("agent-b")
        fleet.restart("nats")
        await until_awaited(fleet)
        await fleet.apply(TEMPLATE, o.pods(100, "net"))  # more than its grant
        await fleet.when(lambda pods: len(placed(pods)) == 101)


async def test_a_submission_that_was_overtaken_by_a_delete_revives_nothing(fleet_of):
    async with fleet_of(o.node("n1")) as fleet:
        pod = o.pod("p", namespace="default")
        delayed = m.Submit((pod,), await fleet.hub.stamp())
        await fleet.apply(pod)
        await fleet.delete("p")
        await fleet.when(lambda pods: not pods)
        (receipt,) = (await fleet.bus.call(subjects.SUBMIT, delayed)).receipts
        assert receipt.result == "refused" and "was deleted while" in receipt.message
        with pytest.raises(Unavailable, match="old by the hub's clocks"):
            await fleet.bus.call(subjects.SUBMIT, m.Submit((pod,), m.Stamp(2**40, delayed.stamp.time - 60)))
        assert not await fleet.pods()
        assert [each.result for each in await fleet.apply(pod)] == ["created"]


async def test_a_cluster_is_retired_only_by_force_while_it_may_live_and_is_not_used_until_readmitted(fleet_of):
    async with fleet_of(TWO_CLUSTERS, o.subnet("net", NET, rangeEnd="10.1.0.1")) as fleet:
        await fleet.apply(TEMPLATE, only_in("a", "there", "net"))
        await fleet.running_pods(1)
        await fleet.apply(o.pod("next", "net"))
        fleet.kill("agent-a")
        await fleet.when(lambda pods: "cluster-silent" in codes(pods["next"]))
        assert "the drivers on a1 answer" in (await fleet.command("retire", "a")).stderr
        fleet.pause("node-driver-a")
        refused = await fleet.command("retire", "a")
        assert refused.returncode == 1 and "it was heard from" in refused.stderr
        assert "default/there" in refused.stdout and "addresses: 10.1.0.1" in refused.stdout
        assert (await fleet.command("retire", "a", "--force", "--dry-run")).stdout == refused.stdout
        assert (await fleet.pods())["there"].state == "placed"

        assert (await fleet.command("retire", "a", "--force")).returncode == 0
        await fleet.when(lambda pods: pods["there"].state == "failed" and pods["next"].phase == "Running")
        assert await fleet.hub.cluster_names() == ["b"] and (await fleet.command("audit")).returncode == 0

        fleet.resume("node-driver-a")
        fleet.child("agent-a").start()  # the operator was wrong: its pod still runs
        await fleet.apply(only_in("a", "later"))
        await fleet.when(lambda pods: pods["there"].state == "placed" and codes(pods["later"]))
        assert [each.state for each in await fleet.hub.clusters()] == ["retired", "ready"]
        assert "10.1.0.1 is held by pod next on b/b1 and pod there on a/a1" in (await fleet.command("audit")).stdout
        await fleet.delete("there")
        assert not (await fleet.when(lambda pods: "there" not in pods))["later"].node
        assert (await fleet.command("readmit", "a")).stdout == "cluster/a readmitted\n"
        await fleet.when(lambda pods: pods["later"].node == "a1")
        assert (await fleet.command("audit")).returncode == 0


async def test_both_copies_of_a_pod_are_shown_and_deleted(fleet_of):
    async with fleet_of(TWO_CLUSTERS) as fleet:
        await fleet.apply(only_in("a", "twin"))
        await fleet.running_pods(1)
        fleet.kill("agent-a")
        assert (await fleet.command("retire", "a", "--force")).returncode == 0
        await fleet.delete("twin")
        await fleet.apply(o.pod("twin"))
        await fleet.when(lambda pods: pods["twin"].node == "b1")
        fleet.child("agent-a").start()

        async def both():
            return {entry.report.node for entry in await fleet.hub.pods()} == {"a1", "b1"}

        await eventually(both)
        assert (await fleet.command("get", "pods")).stdout.count("twin  placed") == 2
        assert "pod default/twin runs in " in (await fleet.command("audit")).stdout
        assert "running more than once: default/twin" in (await fleet.command("doctor", "--only", "bus")).stdout
        assert (await fleet.command("delete", "twin")).stdout == "pod/twin deleted\n"
        assert not await fleet.pods() and not (await held_in(fleet, "a", "b"))[0]


async def test_a_retired_cluster_that_returns_leases_nothing_from_its_old_grant(plane, fleet_of):
    plane.apply(o.node("n1"), TEMPLATE)
    async with fleet_of(o.subnet("net", NET), real={"a": plane.kubeconfig}) as fleet:

        async def granted():
            return (await fleet.hub.subnets())[0].granted

        await eventually(granted)
        stop([fleet.child("agent-a")])
        assert (await fleet.command("retire", "a", "--force")).returncode == 0
        plane.apply(o.pod("own", "net", schedulerName=names.SCHEDULER))
        fleet.child("agent-a").start()
        (pod,) = await eventually(lambda: [each for each in plane.get("pods") if "conditions" in each["status"]])
        assert "nodeName" not in pod["spec"]
