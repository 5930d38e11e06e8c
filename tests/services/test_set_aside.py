"""What the agent does about addresses that a node has found in use. The test plays that node's probes."""

import json

from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import kinds
from moorline_model.network.leases import lease_of
from tests.support import objects as o
from tests.support.planning import addresses

NET = "10.1.0.0/27"
MAC = "02:00:00:00:00:99"


async def lease(fleet, pod):
    claims = (await fleet.cluster("default").list(kinds.CLAIM)).objects
    return next((claim, lease_of(claim)) for claim in claims if lease_of(claim).pod == pod)


async def in_use(fleet, pod, address=None, node="n1"):
    """Reports the pod's address as another host's. Returns the agent's refusal, and the pod's address then."""
    claim, held = await lease(fleet, pod)
    address = address or held.attachments[0].addresses[0].address.partition("/")[0]
    report = m.ConflictReport(
        m.ClaimOnNode(claim.key, claim.uid, held.pod_uid), m.AddressConflict("net1", address, MAC)
    )
    answer = await fleet.bus.call(subjects.CONFLICT, report, "default", node)
    return answer.refusal, (await lease(fleet, pod))[1].attachments[0].addresses[0].address


async def set_aside(fleet):
    return [each["address"] for each in json.loads((await fleet.command("who", NET, "-o", "json")).stdout)["setAside"]]


async def test_a_router_that_answers_for_all_takes_only_so_many_and_they_outlast_the_agent(fleet_of):
    fixed = o.macvlan() | {"ipam": {"type": "static", "addresses": [{"address": "10.1.0.30/27"}]}}
    async with fleet_of(o.host("n1"), o.subnet("net", NET)) as fleet:
        fleet.kill("node-driver-default")  # its probes would find nobody
        await fleet.apply(o.template("t", o.network(o.macvlan(NET))), o.pod("a", "t"))
        await fleet.when(lambda pods: addresses(pods["a"]) == ["10.1.0.1/27"])
        assert await in_use(fleet, "a", node="n2") == ("the claim's lease has been released", "10.1.0.1/27")
        assert await in_use(fleet, "a") == await in_use(fleet, "a", "10.1.0.1") == ("", "10.1.0.2/27")
        for number in (3, 4, 5):
            assert await in_use(fleet, "a") == ("", f"10.1.0.{number}/27")
        refusal, kept = await in_use(fleet, "a")
        assert refusal.startswith("4 addresses have been set aside for this pod") and kept == "10.1.0.5/27"
        await fleet.when(lambda pods: addresses(pods["a"]) == ["10.1.0.5/27"])

        fleet.restart("agent-default")
        await fleet.apply(o.pod("b", "t"), o.template("fixed", o.network(fixed)), o.pod("c", "fixed"))
        await fleet.when(lambda pods: addresses(pods["b"]) == ["10.1.0.6/27"] and addresses(pods["c"]))
        assert await in_use(fleet, "c") == ("it is a fixed address", "10.1.0.30/27")
        refusals = [(await in_use(fleet, "b"))[0] for _ in range(4)]
        assert refusals[:3] == [""] * 3 and refusals[3].startswith("7 addresses of Subnet net are set aside")
        await fleet.used("net", 3 + 7)
        audit = await fleet.command("audit")
        assert audit.returncode == 0 and f"10.1.0.8 is set aside in default, since {MAC} answered" in audit.stdout

        assert (await fleet.command("release", "--address", NET, "--dry-run")).stdout.count("would release") == 7
        assert (await fleet.command("release", "--address", "10.1.0.1-10.1.0.6")).stdout.count("released") == 5
        assert await set_aside(fleet) == ["10.1.0.7", "10.1.0.8"]
        refused = await fleet.command("release", "--address", "10.1.0.5")
        assert refused.returncode == 1 and "10.1.0.5 is not set aside" in refused.stderr
        await fleet.used("net", 3 + 2)


async def test_a_pod_keeps_its_address_while_its_range_has_no_other(fleet_of):
    only_one = o.macvlan({"range": NET, "range_start": "10.1.0.9", "range_end": "10.1.0.9"})
    async with fleet_of(o.host("n1"), o.subnet("net", NET)) as fleet:
        await fleet.apply(o.template("t", o.network(only_one)), o.pod("a", "t"))
        await fleet.running_pods(1)
        assert await in_use(fleet, "a") == ("the cluster has no other free address of Subnet net", "10.1.0.9/27")
        assert await set_aside(fleet) == []
