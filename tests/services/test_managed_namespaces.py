"""Managed namespaces on a real API server, with nodes that have no kubelet."""

import json
import subprocess
import types

import pytest

from moorline_agent.whereabouts.entries import PoolEntries
from moorline_agent.whereabouts.pools import PoolRange, body_of
from moorline_cli.commands.doctor.run import examine_cluster
from moorline_common import messages as m
from moorline_common import subjects
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import encode
from moorline_model.network.addresses import AddressSet, parse_cidr
from moorline_model.network.grants import UsageReport
from moorline_model.node_support import HostNic, NodeSupport
from tests.services.test_leases import address
from tests.services.test_real_clusters import NET, bound, leases, reason
from tests.support import multus, site
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.multus import definition, pool, pool_entries, using, workload
from tests.support.programs import ROOT
from tests.support.waiting import eventually

POOL = "10.1.0.0-24"
VF = "example.com/vf"


def node_with_multus(name="n1", **settings):
    support = NodeSupport((), (), "2-4094", {}, multus=True, host_nics={"eth0": HostNic()})
    nics = o.nics(name)
    nics["metadata"]["annotations"] = {names.NODE_SUPPORT: encode(support).decode()}
    return o.node(name, **settings), nics


@pytest.fixture
def plane(own_plane):
    own_plane.apply(*node_with_multus(extra={VF: "8"}))
    return own_plane


def events(plane, reason):
    return {each["involvedObject"]["name"]: each["message"] for each in plane.get("events") if each["reason"] == reason}


async def test_the_webhook_takes_every_annotated_pod_that_has_no_other_scheduler(plane, fleet_of):
    async with fleet_of(real={"site": plane.kubeconfig}, webhook_host=""):
        multus.manage(plane)
        plane.apply(using("lan", "early"), workload("Job", "job", "vf", backoffLimit=0), using("vf", "bare"))
        await eventually(lambda: "default/lan does not exist" in reason(plane, "early"))
        multus.install_crds(plane, [kinds.DEFINITION])
        plane.apply(
            definition("lan", o.macvlan(NET)),
            definition("vf", {"type": "sriov"}, annotations={names.RESOURCE_NAME: VF}),
            definition("odd", o.macvlan(NET), annotations={names.RESOURCE_NAME: "no_domain"}),
        )
        await eventually(lambda: sorted(name[:3] for name in bound(plane)) == ["ear", "job"])
        assert len(events(plane, "ResourceUnrequested")) == 1 and f"does not request {VF}" in reason(plane, "bare")

        sidecars = {"initContainers": [{"name": "init", "image": "app"}]}
        plane.apply(
            using("vf, vf@x, lan", "asks", **sidecars),
            using("vf", "has-it", containers=[{"name": "c", "image": "app", "resources": {"limits": {VF: "3"}}}]),
            using("lan", "volcano", schedulerName="volcano"),
            using("lan", "host", hostNetwork=True),
            using(" ", "empty"),
            using("[ ]", "empty-list"),
            using("lan", "vm-target", labels={"kubevirt.io/migrationJobUID": "1"}),
            using("odd", "odd-resource"),
            using("[{", "broken"),
            using("lan", "pinned", nodeName="n1"),
        )
        pods = {pod["metadata"]["name"]: pod for pod in plane.get("pods")}
        assert {name for name, pod in pods.items() if "resourceClaims" not in pod["spec"]} == {
            "volcano",
            "host",
            "empty",
            "empty-list",
        }
        asks, claims = pods["asks"], [{"name": names.NETWORKS_ENTRY}]
        assert asks["metadata"]["annotations"][names.MULTUS_NETWORKS] == "vf, vf@x, lan"
        assert asks["spec"]["containers"][0]["resources"] == {
            "requests": {VF: "2"},
            "limits": {VF: "2"},
            "claims": claims,
        }
        assert asks["spec"]["initContainers"][0]["resources"] == {"claims": claims}
        assert pods["has-it"]["spec"]["containers"][0]["resources"]["limits"] == {VF: "3"}
        await eventually(lambda: {"asks", "has-it", "pinned", "odd-resource"} <= leases(plane).keys())
        await eventually(lambda: "is not JSON" in reason(plane, "broken"))
        await eventually(lambda: len(events(plane, "LeftAlone")) == 1)
        assert events(plane, "LeftAlone") == {
            "volcano": "Moorline reserves nothing for this pod, since it has chosen the scheduler volcano.",
        }
        await eventually(lambda: "no live VirtualMachineInstance owns it" in reason(plane, "vm-target"))

        copied = plane.get("pod", "early")  # as `kubectl debug --copy-to` or a restore makes one
        copied["metadata"] = {"name": "copy", "annotations": copied["metadata"]["annotations"]}
        plane.apply(definition("lan", o.macvlan("10.2.0.0/24")))
        plane.apply(using("lan", "edited"), copied)
        await eventually(lambda: {"copy", "edited"} <= leases(plane).keys())
        assert [address(leases(plane)[name])[:4] for name in ("early", "edited", "copy")] == ["10.1", "10.2", "10.2"]
        plane.kubectl("delete", "jobs,pods", "--all")
        await eventually(lambda: not plane.get("resourceclaims"))


async def test_whereabouts_is_told_of_claims_and_other_clusters_and_its_own_entries_are_left_alone(
    plane, fleet_of, tmp_path
):
    multus.install_crds(plane)
    multus.add_namespace(plane, "whereabouts")
    theirs = pool(POOL, NET, 1, 2, namespace="whereabouts")
    plane.apply(theirs, definition("lan", o.macvlan(NET)), definition("wide", o.macvlan("10.1.0.0/16")))
    plane.apply(
        o.make(
            kinds.WHEREABOUTS, kinds.IP_RESERVATION.name, "10.1.0.3", namespace="whereabouts", spec={"podref": "a/b"}
        )
    )
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}, webhook_host="") as fleet:
        multus.manage(plane)
        plane.apply(o.template("t", o.network(o.macvlan(NET))), using("lan", "annotated"))
        await eventually(lambda: "annotated" in bound(plane))
        plane.apply(o.pod("claiming", "t", schedulerName=names.SCHEDULER))
        await eventually(lambda: "claiming" in bound(plane))
        handed, blocked = (
            {"id": "moorline", "podref": "default/annotated", "ifname": "net1"},
            {"id": "moorline", "podref": "", "ifname": ""},
        )
        before = {int(offset): entry for offset, entry in theirs["spec"]["allocations"].items()}
        assert pool_entries(plane, POOL) == before | {4: handed, 5: blocked}
        assert pool_entries(plane, "10.1.0.0-16") == {4: blocked, 5: blocked}
        assert {each["metadata"]["namespace"] for each in plane.get("ippools", "-A")} == {"whereabouts"}

        fleet.child("agent-site").process.terminate()
        fleet.child("agent-site").process.wait()
        removal = json.dumps({"spec": {"allocations": {"4": None, "9": blocked}}})
        plane.kubectl("patch", "ippool", POOL, "-n", "whereabouts", "--type=merge", "-p", removal)
        plane.kubectl("delete", "overlappingrangeipreservation", "10.1.0.4", "-n", "whereabouts")
        fleet.child("agent-site").start()
        await eventually(lambda: pool_entries(plane, POOL) == before | {4: handed, 5: blocked})
        await eventually(lambda: len(plane.get("overlappingrangeipreservations", "-A")) == 3)

        (tmp_path / "far.yaml").write_text(o.as_yaml(o.host("far-1", "far")))
        far = "agent", "--cluster", "far", "--simulate", "-f", tmp_path / "far.yaml"
        fleet.stack.start("agent-far", *far)
        await fleet.apply(
            o.template("t", o.network(o.macvlan(NET))), o.pod("far", "t", annotations={names.CLUSTERS: "far"})
        )

        async def others_are_blocked():
            books = await fleet.hub.call(subjects.BOOKS, m.Empty())
            granted = books.grants[""].get("far")
            entries = pool_entries(plane, POOL).items()
            base = parse_cidr(NET).first
            return (
                granted
                and AddressSet.of(base + at for at, one in entries if one["id"] == "moorline-elsewhere") == granted
            )

        await eventually(others_are_blocked)
        plane.kubectl("delete", "pods", "--all")
        await eventually(lambda: "moorline" not in {one["id"] for one in pool_entries(plane, "10.1.0.0-16").values()})
        await eventually(lambda: len(plane.get("overlappingrangeipreservations", "-A")) == 1)
        assert before.items() <= pool_entries(plane, POOL).items()


async def test_the_first_pool_is_made_where_whereabouts_runs(plane, fleet_of):
    multus.install_crds(plane)
    multus.add_namespace(plane, "cni")
    plane.apply(definition("lan", o.macvlan(NET)))
    async with fleet_of(real={"site": plane.kubeconfig}, webhook_host=""):
        multus.manage(plane)
        plane.apply(using("lan"))
        await eventually(lambda: "p" in bound(plane))
        plane.apply(workload("DaemonSet", "whereabouts", "", {"hostNetwork": True}, namespace="cni"))

        def entries():
            return {
                each["metadata"]["namespace"]: [*each["spec"]["allocations"]] for each in plane.get("ippools", "-A")
            }

        await eventually(lambda: entries() == {"kube-system": [], "cni": ["1"]})


async def test_a_pool_can_block_the_grants_of_sixteen_other_clusters(plane):
    multus.install_crds(plane)
    cidr = parse_cidr("10.1.0.0/16")
    grants = types.SimpleNamespace(elsewhere={"": AddressSet([(cidr.first + 1, cidr.first + 16 * 1024)])})
    wanted = PoolEntries(None, None, grants).changes("wide", PoolRange("", cidr, (AddressSet.everything(),)), {})
    async with RestClient.open(plane.kubeconfig) as api:
        await api.create(kinds.IP_POOL, body_of(("default", "wide"), {"range": str(cidr), "allocations": wanted}))
    assert sorted(pool_entries(plane, "wide")) == list(range(1, 16 * 1024 + 1))


async def test_whereabouts_gives_no_address_of_another_cluster_that_its_pool_has_no_room_for(plane, fleet_of):
    wide = parse_cidr("10.1.0.0/16")
    low, high, free = (
        o.macvlan({"range": str(wide), "range_start": start}) | {"cniVersion": "1.0.0"}
        for start in ("10.1.8.0", "10.1.100.0", "10.1.200.0")
    )
    multus.install_crds(plane)
    plane.apply(definition("low", low), definition("high", high))

    def add(config):
        """Returns what whereabouts answers for an unmanaged pod."""
        pod = {"CNI_ARGS": "K8S_POD_NAMESPACE=plain;K8S_POD_NAME=p", "CNI_CONTAINERID": "sandbox", "CNI_IFNAME": "net1"}
        command, env = multus.stand_in(plane, "whereabouts"), pod | {"CNI_COMMAND": "ADD"}
        return json.loads(
            subprocess.run(command, input=json.dumps(config).encode(), env=env, stdout=subprocess.PIPE).stdout
        )

    def reserved():
        return {each["metadata"]["name"] for each in plane.get("overlappingrangeipreservations", "-A")}

    async with fleet_of(o.subnet("net", str(wide)), real={"site": plane.kubeconfig}, webhook_host="") as fleet:

        async def far_uses(addresses):
            await fleet.hub.bus.call(subjects.REPORT, m.Standings({"": UsageReport(used=addresses)}), "far")

        await far_uses(AddressSet([(wide.first + 8 * 256, wide.first + 150 * 256)]))
        fences = {f"10.1.72.{n}" for n in range(128)} | {f"10.1.100.{n}" for n in range(128)}
        await eventually(lambda: reserved() == fences and len(pool_entries(plane, "10.1.0.0-16")) > 16_000)
        assert ["too many retries" in add(config).get("msg", "") for config in (low, high)] == [True, True]
        assert add(free)["ips"] == [{"address": "10.1.200.0/16"}]

        subprocess.run(multus.stand_in(plane, "whereabouts", "reconcile"), check=True)
        await eventually(lambda: reserved() == fences)
        await far_uses(AddressSet())
        await eventually(lambda: not reserved())


async def test_the_doctor_forecasts_the_label_and_the_audit_knows_unmanaged_pods(plane, fleet_of):
    multus.install_crds(plane)
    shown = {names.NETWORK_STATUS: json.dumps([{"name": "default/lan", "interface": "net1", "ips": ["10.1.0.7"]}])}
    plane.apply(
        definition("lan", o.macvlan(NET)),
        definition("vf", {"type": "sriov"}, annotations={names.RESOURCE_NAME: VF}),
        definition("far", o.macvlan(parent="eth7")),
        *(o.pod(name, annotations=multus.annotation("lan") | shown, nodeName="n1") for name in ("one", "twin")),
        *(using(name, name) for name in ("vf", "far")),
        using("lan", "gang", schedulerName="volcano"),
    )
    (check,) = (each for each in await examine_cluster(plane.kubeconfig) if each.check == "multus")
    assert check.status == "warning" and "kubectl label namespace default moorline.dev/managed=true" in check.remedy
    for words in (
        "has 5 pods",
        f"requests for {VF}",
        "1 would wait, since no NIC offers macvlan on eth7",
        "1 would be left alone",
    ):
        assert words in check.message
    async with fleet_of(real={"site": plane.kubeconfig}, simulate_nodes=False) as fleet:
        await eventually(lambda: fleet.hub.cluster_names())
        audit = await fleet.command("audit")
        assert (
            audit.returncode == 1 and "10.1.0.7 is held by pod one on site/n1 and pod twin on site/n1" in audit.stdout
        )
        assert "default/one unmanaged site n1 net1@eth0" in " ".join(
            (await fleet.command("who", "10.1.0.7")).stdout.split()
        )


async def test_explain_who_and_audit_name_the_holders_that_have_no_lease(plane, fleet_of):
    multus.install_crds(plane)
    stale = pool(POOL, NET, namespace="kube-system")
    stale["spec"]["allocations"] = {"5": {"id": "sandbox", "podref": "default/gone", "ifname": "net1"}}
    local = {"type": "bridge", "bridge": "br0", "ipam": {"type": "static", "addresses": [{"address": "10.9.0.2/24"}]}}
    shown = {names.NETWORK_STATUS: json.dumps([{"name": "default/lan", "interface": "net1", "ips": ["10.1.0.6"]}])}
    plane.apply(
        *node_with_multus("n2"),
        stale,
        definition("lan", o.macvlan({"range": NET, "range_start": "10.1.0.5", "range_end": "10.1.0.6"})),
        definition("local", local),
        o.pod("old", annotations=multus.annotation("lan") | shown, nodeName="n1"),
    )
    async with fleet_of(real={"site": plane.kubeconfig}, webhook_host="") as fleet:
        multus.manage(plane)
        plane.apply(using("lan", "new"), using("local", "here"), using("local", "there"))
        await eventually(lambda: "is exhausted" in reason(plane, "new") and {"here", "there"} <= leases(plane).keys())
        explained = (await fleet.command("explain", "new")).stdout
        assert "pod default/old on site/n1 has 10.1.0.6" in explained
        assert "whereabouts in site keeps 10.1.0.5 for pod default/gone" in explained and "reconciler" in explained
        assert "default/gone ended site" in " ".join((await fleet.command("who", "10.1.0.5")).stdout.split())
        audit = await fleet.command("audit")
        assert audit.returncode == 0 and "keeps 10.1.0.5 for pod default/gone" in audit.stdout


async def test_a_converted_chart_survives_an_upgrade_and_a_second_release(plane, fleet_of, tmp_path):
    plane.kubectl("apply", "-f", ROOT / "deploy/cluster/subnet-crd.yaml")
    (templates := tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: converted, version: 1.0.0}")

    async def release(name, mtu):
        written = definition(f"{name}-n3", o.macvlan(NET) | {"mtu": mtu}), workload("Deployment", name, f"{name}-n3")
        converted = moorline("convert", "-f", "-", text=o.as_yaml(*written))
        (templates / "all.yaml").write_text(converted.stdout)
        plane.helm("upgrade", "--install", name, templates.parent)

        def has_the_mtu():
            claims = [claim for claim in plane.get("resourceclaims") if claim["metadata"]["name"].startswith(name)]
            return len(claims) == 1 and f'"mtu": {mtu}' in json.dumps(claims[0].get("status"))

        await eventually(has_the_mtu)

    async with fleet_of(real={"site": plane.kubeconfig}, webhook_host=""):
        await release("first", 1500)
        await release("second", 1500)
        await release("first", 1400)
        assert len(set(map(address, leases(plane).values()))) == 2
        plane.helm("uninstall", "first")
        await release("second", 1300)


async def test_an_annotated_pod_preempts_for_the_last_address_and_a_rollout_hands_it_on(plane, fleet_of):
    multus.install_crds(plane)
    multus.add_namespace(plane, "whereabouts")
    last = o.macvlan({"range": NET, "range_end": "10.1.0.1"})
    plane.apply(pool(POOL, NET, namespace="whereabouts"), definition("lan", last), o.priority_class("urgent", 1000))

    async def holder(but=None):
        def check():
            (pod,) = (name for name, pod in site.pods(plane).items() if site.is_ready(pod) and name != but)
            return pool_entries(plane, POOL)[1]["podref"] == f"default/{pod}" and pod

        await eventually(lambda: any(site.is_ready(pod) for name, pod in site.pods(plane).items() if name != but))
        return await eventually(check)

    async with fleet_of(real={"site": plane.kubeconfig}, webhook_host=""):
        multus.manage(plane)
        plane.apply(workload("Deployment", "gw", "lan"))
        old = await holder()
        plane.kubectl("annotate", "deployment", "gw", f"{names.ROLLOUT}=replace")
        plane.kubectl("rollout", "restart", "deployment/gw")
        new = await holder(but=old)
        plane.apply(using("lan", "urgent", priorityClassName="urgent"))
        assert await holder(but=new) == "urgent" and list(leases(plane)) == ["urgent"]
