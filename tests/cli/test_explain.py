"""`moorline explain` on a running fleet, in each situation that a pod can be in."""

import asyncio
import json

from moorline_cli.commands.explain import run as command
from moorline_cli.options import Output
from moorline_model import kinds, names
from moorline_model.explain.advice import ADVICE_IF_FULL, ADVICE_IF_NEVER_FITS
from moorline_model.node_groups.templates import MAX_SIZE
from moorline_model.reasons.text import TEXTS
from tests.support import objects as o
from tests.support.planning import codes
from tests.support.waiting import eventually
from tests.unit.scheduling.test_growing import group

NET, TINY = "10.1.0.0/24", "10.2.0.0/24"
VLAN, ONE = o.template("vlan", o.network(o.vlan(300, NET))), o.template("one", o.network(o.macvlan(TINY)))
SUBNETS = o.subnet("net", NET), o.subnet("tiny", TINY, rangeEnd="10.2.0.1")


def only(cluster):
    return {names.CLUSTERS: cluster}


def asker(fleet, capsys):
    async def explain(pod, starting, cluster=None):
        """The text, once its first sentence starts so."""

        async def told():
            capsys.readouterr()
            await asyncio.to_thread(command.run, fleet.stack.url, [pod], "default", Output.TABLE, cluster)
            text = capsys.readouterr().out
            assert text.startswith(f"Pod default/{pod} {starting}"), text
            return text

        return await eventually(told)

    return explain


def test_every_shortage_has_a_remedy():
    assert {*ADVICE_IF_NEVER_FITS, *ADVICE_IF_FULL, "cluster-silent", "other"} == set(TEXTS)


async def test_never_full_and_wrong(fleet_of, capsys):
    gpu = o.devices("a1", o.device("gpu-0"))
    gpu["metadata"]["labels"] = o.in_cluster("a")
    nodes = o.host("a1", "a"), gpu, o.host("a2", "a", cpu=1), o.node("b1", cluster="b", cpu=4)
    async with fleet_of(*nodes, *SUBNETS) as fleet:
        explain, two = asker(fleet, capsys), {"requests": {"cpu": "2"}}
        broken = o.template("broken", o.network(o.vlan(300, NET), selectors=["device.attributes['x'].y.z"]))
        definitions = VLAN, ONE, broken, o.device_class(), o.template("gpu", {"requests": [o.want()]})
        await fleet.apply(*definitions, o.pod("first", "vlan", "gpu", **two), o.pod("lessee", "one"))
        await fleet.running_pods(2)
        await fleet.apply(
            o.pod("second", "vlan", **two),
            o.pod("huge", "vlan", requests={"cpu": "9"}),
            o.pod("large", requests={"cpu": "7"}),
            o.pod("trainer", "gpu"),
            o.pod("dry", "one"),
            o.pod("wrong", "broken"),
            o.pod("misspelt", "vlna"),
            o.pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
        )

        assert (await explain("second", "has no room for now")).splitlines()[1:] == [
            *("", "Cluster a", "  too little CPU (1 node: needs 2, 1 free): a2"),
            "  VLAN 300 on eth0 is taken (1 node: needs 1, 0 free): a1",
            "    pod default/first on a1 has VLAN 300 on eth0",
            *("", "Cluster b", "  no NIC offers VLAN 300 on eth0 (1 node: needs 1, 0 free): b1"),
            *("", "What to do", "  " + ADVICE_IF_FULL["vlan-taken"].format(what="VLAN 300 on eth0")),
            "  Or wait: the pod is placed by itself as soon as there is room.",
        ]
        assert "pod default/first on a1 has 2 CPU" in await explain("large", "has no room for now")
        assert "pod default/first on a1 has gpu-0" in await explain("trainer", "has no room for now")
        text = await explain("dry", "has no room for now: subnet 10.2.0.0/24 is exhausted")
        assert "Who has 10.2.0.0/24\n  pod default/lessee on a/a" in text and "Widen subnet 10.2.0.0/24" in text
        text = await explain("huge", "can never fit")
        assert "needs 9, 8 free" in text.splitlines()[0] and "larger nodes" in text and "default/first" not in text
        assert "moorline check" in await explain("wrong", "cannot be placed as it is written: claim 'broken'")
        assert "Apply ResourceClaimTemplate vlna" in await explain("misspelt", "asks for something that is not")
        assert "Remove scheduling gate example.com/wait" in await explain("gated", "is held back")
        assert "net1@eth0" in await explain("first", "is placed on a/a1.")

        result = await fleet.command("explain", "default/second", "-o", "json")
        told = json.loads(result.stdout)
        assert (result.returncode, told["situation"]) == (1, "full")
        assert told["clusters"][0]["obstacles"][1]["occupants"][0]["pod"] == "first"
        result = await fleet.command("explain", "pod/second", "-n", "other")
        assert result.returncode == 1 and "no pod other/second was submitted" in result.stderr

        # A cluster's own pod is explained too. What its owner can read in the cluster names no other pod.
        for name in "ab":
            await fleet.cluster(name).create(kinds.CLAIM, o.claim("own", o.network(o.vlan(300, NET)), "default"))
            own = o.pod("own", claims=["own"], namespace="default", schedulerName=names.SCHEDULER, **two)
            await fleet.cluster(name).create(kinds.POD, own)
        assert "pod default/first on a1" in await explain("own", "has no room for now", "a")
        assert "a, b each have a pod default/own: give --cluster" in (await fleet.command("explain", "own")).stderr

        async def condition():
            return (await fleet.cluster("a").get(kinds.POD, ("default", "own"))).status.conditions

        (written,) = await eventually(condition)
        assert "VLAN 300 on eth0 is taken" in written.message and "first" not in written.message


async def test_a_node_on_its_way_and_silence(fleet_of, capsys):
    nics = o.make(names.API_VERSION, "DeviceTemplate", "g", spec={"interfaces": [{"name": "eth0"}]})
    groups = [group(cluster="a", settings={MAX_SIZE: "1"}), group("bare", cluster="a"), nics]
    async with fleet_of(groups, o.host("b1", "b"), o.host("c1", "c"), *SUBNETS) as fleet:
        explain = asker(fleet, capsys)
        await fleet.apply(VLAN, ONE, o.pod("lessee", "one", annotations=only("b")))
        await fleet.running_pods(1)

        await fleet.apply(o.pod("asleep", "one", annotations=only("a")))  # a new node would do, but for the address
        await explain("asleep", "has no room for now: subnet 10.2.0.0/24 is exhausted")
        await fleet.delete("asleep")

        fleet.kill("node-driver-a")  # so the new node's NICs never appear
        await fleet.apply(o.pod("radio", "vlan", annotations=only("a")))
        await fleet.when(lambda pods: pods["radio"].state == "scaling")
        text = await explain("radio", "waits for a new node, which cluster a is adding")
        assert "default/g: it is adding a node" in text and "default/bare: " in text and "get groups" in text

        fleet.kill("node-driver-b")
        site = fleet.cluster("b")
        await site.delete(kinds.POD, await site.get(kinds.POD, ("default", "lessee")), force=True)
        await fleet.apply(o.pod("dry", "one", annotations=only("c")))
        await fleet.when(lambda pods: "waiting for node b1" in (pods["lessee"].reason or "") and codes(pods["dry"]))
        assert "`moorline release --node b1 --cluster b`" in await explain("dry", "has no room for now")

        await fleet.delete("dry")
        fleet.child("node-driver-b").start()
        await fleet.used("tiny", 0)
        fleet.kill("agent-b")
        await fleet.apply(o.pod("there", annotations=only("b")), o.pod("dry2", "one", annotations=only("c")))
        assert "`moorline retire b`" in await explain("there", "waits for cluster b, which does not answer")
        assert "`moorline retire b`" in await explain("dry2", "waits for addresses that depend on cluster b")
