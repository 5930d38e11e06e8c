"""The four services as processes over a real NATS server, on simulated clusters."""

import asyncio
import json
from collections import Counter

from moorline_common.messages import Reference
from moorline_model import kinds, names
from moorline_model.api.reports import Timings
from moorline_model.network.leases import lease_of
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.planning import addresses, codes
from tests.support.programs import ROOT
from tests.support.waiting import eventually

NET = "10.1.0.0/24"


def placed(pods):
    return [pod for pod in pods.values() if pod.node]


async def held_in(fleet, *clusters):
    """What the clusters themselves hold: the bound pods, and the leases."""
    pods, leases = [], []
    for name in clusters:
        pods += [pod for pod in (await fleet.cluster(name).list(kinds.POD)).objects if pod.spec.node_name]
        leases += [
            lease for claim in (await fleet.cluster(name).list(kinds.CLAIM)).objects if (lease := lease_of(claim))
        ]
    return pods, leases


async def test_300_pods_race_through_two_schedulers_for_250_addresses(fleet_of):
    hosts = [o.host(f"{cluster}{n}", cluster) for cluster in "abc" for n in range(4)]
    async with fleet_of(hosts, o.subnet("net", NET, rangeEnd="10.1.0.250"), schedulers=2) as fleet:
        await fleet.apply(o.template("net", o.network(o.macvlan(NET))))
        await asyncio.gather(*(fleet.apply(o.pods(100, "net", prefix=prefix)) for prefix in "xyz"))
        pods = await fleet.when(
            lambda pods: (
                len(placed(pods)) >= 250 and all(p.node or codes(p) == {"subnet-exhausted"} for p in pods.values())
            )
        )
        assert Counter(pod.state for pod in pods.values()) == {"placed": 250, "pending": 50}
        everything = {f"10.1.0.{n}/24" for n in range(1, 251)}
        assert {address for pod in placed(pods) for address in addresses(pod)} == everything
        assert {pod.cluster for pod in placed(pods)} == set("abc")
        assert not any(pod.more_nodes_help for pod in pods.values())

        bound, leases = await held_in(fleet, *"abc")
        assert sorted(pod.name for pod in bound) == sorted(pod.name for pod in placed(pods))
        assert sorted(a.address for lease in leases for a in lease.attachments[0].addresses) == sorted(everything)
        for scheduler in ("scheduler-1", "scheduler-2"):
            assert fleet.metrics(scheduler)["moorline_scheduler_commits_total", "done"] > 0

        await fleet.delete(*(pod.name for pod in placed(pods)[:60]))
        pods = await fleet.when(lambda pods: len(pods) == len(placed(pods)) == 240)
        assert len({address for pod in pods.values() for address in addresses(pod)}) == 240
        await fleet.delete(*pods)
        await fleet.when(lambda pods: not pods)
        await fleet.used("net", 0)
        assert await held_in(fleet, *"abc") == ([], [])


async def test_a_pods_life_through_the_command_line(fleet_of, tmp_path):
    manifest = tmp_path / "pods.yaml"
    manifest.write_text(
        o.as_yaml(o.subnet("net", NET), o.template("net", o.network(o.vlan(300, NET, NET))), o.pods(2, "net"))
    )
    async with fleet_of(o.host("n1")) as fleet:
        applied = await fleet.command("apply", "-f", manifest, "--wait", "0.5")
        assert applied.returncode == 1 and "pod/p0 created" in applied.stdout
        await fleet.when(lambda pods: pods["p0"].phase == "Running" and codes(pods["p1"]) == {"vlan-taken"})

        again = await fleet.command("apply", "-f", manifest)
        assert again.returncode == 0 and [line.split()[1] for line in again.stdout.splitlines()] == ["unchanged"] * 4
        listed = json.loads((await fleet.command("get", "pods", "-o", "json")).stdout)["pods"]
        planned = await asyncio.to_thread(plan_json, o.as_yaml(o.host("n1")), manifest)
        assert [pod.keys() for pod in listed] == [pod.keys() for pod in planned]
        for key in ("state", "node", "attachments", "shortages", "reason", "moreNodesHelp"):
            assert [pod[key] for pod in listed] == [pod[key] for pod in planned]

        changed = await fleet.command("apply", "-f", "-", text=o.as_yaml(o.pod("p0", "net", requests={"cpu": 1})))
        assert changed.returncode == 1 and "delete it first" in changed.stderr
        kept = await fleet.command("delete", "subnet", "net")
        assert kept.returncode == 1 and "10.1.0.1 is leased to pod default/p0 on default/n1" in kept.stderr

        assert (await fleet.command("delete", "pod", "p0")).returncode == 0
        pods = await fleet.running_pods(1)
        assert addresses(pods["p1"]) == ["10.1.0.3/24", "10.1.0.4/24"]
        assert (await fleet.command("delete", "p0")).returncode == 1
        assert (await fleet.command("delete", "-f", manifest)).returncode == 0
        assert await fleet.pods() == {} and await fleet.hub.subnets() == ()
        assert (await fleet.cluster("default").list(kinds.CLAIM)).objects == []


def plan_json(nodes, manifest):
    return json.loads(moorline("plan", "-o", "json", "-f", "-", "-f", manifest, text=nodes).stdout)["pods"]


async def test_every_service_times_its_work(fleet_of):
    async with fleet_of(o.host("n1"), o.subnet("net", NET)) as fleet:
        await fleet.apply(o.template("net", o.network(o.vlan(300, NET))), o.pod("p", "net"))
        await fleet.running_pods(1)
        timings = (await fleet.hub.pods())[0].timings
        assert 0 < timings.create_pod + timings.create_binding <= timings.commit_decision

        async def reported():
            return [
                s.network_data
                for c in (await fleet.cluster("default").list(kinds.CLAIM)).objects
                for s in c.status.devices
                if s.network_data
            ]

        assert (await eventually(reported))[0].ips == ("10.1.0.1/24",)
        await fleet.delete("p")
        await fleet.when(lambda pods: not pods)
        expected = {
            "scheduler-1": ("scheduler_phase", ["queue", "sample", "decide", "commit"]),
            "agent-default": ("agent_commit_phase", Timings.__struct_fields__),
            "ipam": ("ipam_phase", ["grant", "publish"]),
            "node-driver-default": ("node_driver_phase", ["prepare", "unprepare", "cni_add", "cni_del"]),
        }
        for service, (name, phases) in expected.items():
            samples = fleet.metrics(service)
            assert all(samples[f"moorline_{name}_seconds_count", phase] >= 1 for phase in phases), service


async def test_a_bad_file_submits_nothing(fleet_of):
    async with fleet_of(o.host("n1")) as fleet:
        text = o.as_yaml(o.subnet("net", NET), o.pod("good"), o.pod("bad", requests={"cpu": "lots"}))
        result = await fleet.command("apply", "-f", "-", text=text)
        line = text.splitlines().index("        cpu: lots") + 1
        assert (result.returncode, result.stdout) == (2, "")
        assert f"<stdin>:{line}: Pod bad: spec.containers[0].resources.requests.cpu: 'lots'" in result.stderr
        assert await fleet.pods() == {} and await fleet.hub.subnets() == ()


async def test_parked_pods_wake_on_what_they_wait_for(fleet_of):
    near = {
        "podAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}
            ]
        }
    }
    async with fleet_of(o.host("n1")) as fleet:
        await fleet.apply(o.pod("net", "net"), o.pod("big", requests={"cpu": 16}), o.pod("friend", affinity=near))
        await fleet.when(
            lambda pods: (
                [codes(pods[n]) for n in ("net", "big", "friend")]
                == [{"claim-missing"}, {"insufficient-cpu"}, {"pod-affinity"}]
            )
        )
        await fleet.apply(o.template("net", o.network(o.macvlan(NET))))
        await fleet.when(lambda pods: codes(pods["net"]) == {"subnet-undeclared"})
        await fleet.apply(o.subnet("net", NET))
        await fleet.when(lambda pods: pods["net"].node)
        await fleet.cluster("default").create(kinds.NODE, o.node("n2", cpu=16))
        await fleet.when(lambda pods: pods["big"].node == "n2")
        await fleet.apply(o.pod("db", labels={"app": "db"}))
        await fleet.when(lambda pods: pods["db"].node and pods["friend"].node == pods["db"].node)


async def test_freed_room_goes_to_the_most_urgent_then_the_oldest(fleet_of):
    async with fleet_of(o.host("n1", pods=1)) as fleet:
        await fleet.apply(o.pod("first"), o.pod("old"), o.pod("young", labels={"other": "shape"}))
        await fleet.when(lambda pods: pods["first"].node and codes(pods["old"]) and codes(pods["young"]))
        patient = o.priority_class("high", 9, preemptionPolicy="Never")
        await fleet.apply(patient, o.pod("urgent", priorityClassName="high"))
        pods = await fleet.when(lambda pods: codes(pods["urgent"]) == {"too-many-pods"})
        assert [pod.name for pod in placed(pods)] == ["first"]
        for leaving, successor in (("first", "urgent"), ("urgent", "old"), ("old", "young")):
            await fleet.delete(leaving)
            pods = await fleet.when(lambda pods, leaving=leaving: leaving not in pods and placed(pods))
            assert [pod.name for pod in placed(pods)] == [successor]


async def test_pods_choose_among_clusters(fleet_of):
    labelled = o.make(names.API_VERSION, "Cluster", "b", {"tier": "edge"})
    async with fleet_of(labelled, o.host("a1", "a", pods=2), o.host("b1", "b"), o.host("c1", "c", cpu=64)) as fleet:
        await fleet.apply(
            o.pods(3, annotations={names.PREFERRED_CLUSTERS: "a,b"}),
            o.pod("edge", annotations={names.CLUSTER_SELECTOR: "tier=edge"}),
            o.pod("nowhere", annotations={names.CLUSTERS: "d"}),
        )
        pods = await fleet.when(lambda pods: len(placed(pods)) == 4 and codes(pods["nowhere"]))
        assert [pods[name].cluster for name in ("p0", "p1", "p2", "edge")] == ["a", "a", "b", "b"]
        assert codes(pods["nowhere"]) == {"cluster-excluded"}


async def test_sampling_a_share_still_finds_the_only_node(fleet_of, monkeypatch):
    for setting, value in (("CLUSTER_SHARE", "1"), ("NODE_SHARE", "1"), ("SAMPLING", "round-robin")):
        monkeypatch.setenv(f"MOORLINE_{setting}", value)
    nodes = [o.node(f"{cluster}{n}", cluster=cluster) for cluster in "ab" for n in range(20)]
    async with fleet_of(nodes) as fleet:
        await fleet.apply([o.pod(name, nodeSelector={"kubernetes.io/hostname": name}) for name in ("a17", "b3")])
        await fleet.when(lambda pods: [pod.node for pod in pods.values()] == ["a17", "b3"])


async def test_pods_that_name_one_claim_stay_together_and_share_no_interface(fleet_of):
    gpus = [o.devices(f"{c}1", o.device("d0")) for c in "ab"]
    for each, cluster in zip(gpus, "ab", strict=True):
        each["metadata"]["labels"] = o.in_cluster(cluster)
    async with fleet_of(o.host("a1", "a"), o.host("b1", "b"), gpus, schedulers=2) as fleet:
        await fleet.apply(
            o.device_class(),
            o.claim("gpu", {"requests": [o.want()]}),
            o.claim("net", o.network(o.vlan(5))),
            o.pods(3, claims=["gpu"], prefix="g"),
            o.pods(2, claims=["net"], prefix="n"),
        )
        pods = await fleet.when(lambda pods: len(placed(pods)) == 4 and codes(pods["n1"]) == {"claim-in-use"})
        assert len({pods[name].node for name in ("g0", "g1", "g2")}) == 1
        await fleet.delete("n0", "g0", "g1", "g2")
        await fleet.when(lambda pods: list(pods) == ["n1"] and pods["n1"].node)
        assert [c.name for name in "ab" for c in (await fleet.cluster(name).list(kinds.CLAIM)).objects] == ["net"]


async def test_ended_pods_are_reported_and_give_their_addresses_back(fleet_of):
    async with fleet_of(o.host("n1"), o.subnet("net", NET)) as fleet:
        await fleet.apply(o.template("net", o.network(o.macvlan(NET))), o.pods(3, "net"))
        await fleet.running_pods(3)
        cluster = fleet.cluster("default")
        await cluster.update(kinds.POD, ("default", "p0"), {"status": {"phase": "Succeeded"}}, status=True)
        await cluster.update(
            kinds.POD, ("default", "p1"), {"status": {"phase": "Failed", "reason": "Evicted"}}, status=True
        )
        await cluster.delete(kinds.POD, await cluster.get(kinds.POD, ("default", "p2")), force=True)
        pods = await fleet.when(
            lambda pods: (
                [(p.state, p.attachments) for p in pods.values()] == [("succeeded", ()), ("failed", ()), ("failed", ())]
            )
        )
        assert pods["p1"].reason == "Evicted" and "deleted in its cluster" in pods["p2"].reason
        assert all(pod.node == "n1" for pod in pods.values())
        await fleet.used("net", 0)
        await fleet.hub.delete([Reference("Pod", "default", name) for name in pods])
        await fleet.when(lambda pods: not pods)


async def test_a_pod_with_overlapping_ranges_gets_the_grants_it_needs(fleet_of):
    async with fleet_of(o.host("n1"), o.subnet("net", NET, rangeEnd="10.1.0.3")) as fleet:
        await fleet.apply(
            o.template("net", o.network(o.macvlan(NET), o.macvlan("10.1.0.1-10.1.0.2/24"))), o.pod("p", "net")
        )
        wide, narrow = addresses((await fleet.running_pods(1))["p"])
        assert wide != narrow and narrow in ("10.1.0.1/24", "10.1.0.2/24")


async def test_pods_applied_with_an_imported_pool_keep_off_its_addresses(fleet_of):
    async with fleet_of(o.node("n1"), o.nics("n1", "eth1")) as fleet:
        assert (await fleet.command("apply", "-f", ROOT / "examples/multus.yaml", "--wait", 60)).returncode == 0
        assert sorted(a for pod in (await fleet.pods()).values() for a in addresses(pod)) == [
            "198.51.100.11/24",
            "198.51.100.13/24",
        ]


async def test_a_full_hub_refuses_pods_until_ended_ones_expire(fleet_of, monkeypatch):
    monkeypatch.setenv("MOORLINE_MAX_PODS", "3")
    monkeypatch.setenv("MOORLINE_KEEP_SECONDS", "1")
    async with fleet_of(o.host("n1")) as fleet:
        *accepted, refused = await fleet.apply(o.pods(4))
        assert {each.result for each in accepted} == {"created"} and "--max-pods" in refused.message
        await fleet.running_pods(3)
        cluster = fleet.cluster("default")
        await cluster.update(kinds.POD, ("default", "p0"), {"status": {"phase": "Succeeded"}}, status=True)
        await cluster.delete(kinds.POD, await cluster.get(kinds.POD, ("default", "p1")))
        await fleet.when(lambda pods: list(pods) == ["p2"])
        assert [pod.name for pod in (await cluster.list(kinds.POD)).objects] == ["p2"]
        assert (await fleet.apply(o.pod("next")))[0].result == "created"
