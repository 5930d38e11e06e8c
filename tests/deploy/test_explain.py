"""`moorline explain` on a running fleet, and the services' manners when they are told to stop."""

import asyncio
import json

from moorline_common import messages as m
from moorline_common import subjects
from tests.support import objects as o
from tests.support.waiting import eventually

NET = "10.1.0.0/24"


async def test_explain_says_why_cluster_by_cluster(fleet_of):
    nodes = o.host("a1", "a"), o.host("a2", "a", cpu=1), o.node("b1", cluster="b"), o.host("c1", "c")
    async with fleet_of(*nodes, o.subnet("net", NET)) as fleet:

        async def explain(*arguments):
            result = await fleet.command("explain", *arguments)
            return result.returncode, result.stdout.splitlines() or result.stderr

        fleet.kill("agent-c")
        broken = o.template("broken", o.network(o.vlan(300, NET), selectors=["device.attributes['x'].y.z"]))
        pods = o.pods(2, "vlan", requests={"cpu": "2"})
        await fleet.apply(o.template("vlan", o.network(o.vlan(300, NET))), broken, pods, o.pod("wrong", "broken"))
        await fleet.when(lambda pods: pods["p0"].node and pods["p1"].shortages and pods["wrong"].state == "invalid")

        status, (first, *rest) = await explain("p1")
        assert status == 1 and first.startswith("Pod default/p1 is pending, and more nodes would help: ")
        assert rest == [
            *("", "a", "  too little CPU (1 node: needs 2, 1 free)"),
            "  VLAN 300 on eth0 is taken (1 node: needs 1, 0 free)",
            *("", "b", "  no NIC offers VLAN 300 on eth0 (1 node: needs 1, 0 free)"),
            *("", "c", "  does not answer"),
        ]
        told = json.loads("".join((await explain("default/p1", "-o", "json"))[1]))
        assert told["summary"] == first and [each["verdict"] for each in told["clusters"]] == ["no-fit"] * 2 + [
            "silent"
        ]
        status, lines = await explain("pod/p0")
        assert (status, lines[0]) == (0, "Pod default/p0 is placed on a/a1.") and "net1@eth0" in lines[-1]
        assert "cannot be placed as it is written" in (await explain("wrong"))[1][0]
        status, complaint = await explain("p1", "-n", "other")
        assert status == 1 and "no pod other/p1 was submitted" in complaint


async def test_a_service_that_is_told_to_stop_first_answers_the_request_in_hand(fleet_of):
    async with fleet_of(o.host("n1")) as fleet:
        await fleet.apply(o.pod("big", requests={"cpu": "99"}))
        await fleet.when(lambda pods: pods["big"].shortages)
        scheduler, overheard = fleet.child("scheduler-1"), await fleet.bus.client.subscribe(subjects.SAMPLE.pattern)
        await fleet.bus.client.flush()
        fleet.pause("agent-default")
        asking = asyncio.create_task(fleet.bus.call(subjects.EXPLAIN, m.Explain(("default", "big"))))
        await overheard.next_msg(60)
        scheduler.process.terminate()
        await eventually(lambda: "stopping" in scheduler.log.read_text())
        fleet.resume("agent-default")
        assert [each.cluster for each in (await asking).clusters] == ["default"]
        assert scheduler.process.wait(60) == 0
