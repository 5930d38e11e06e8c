"""Leases and Subnets on a real control plane, with the shipped admission policy and CRD."""

import json

import pytest

from moorline_model import names
from tests.services.test_real_clusters import NET, bound, leases, reason
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.programs import ROOT
from tests.support.waiting import eventually, until

OURS = {"schedulerName": names.SCHEDULER}
TENANT = "--as", "tenant"


def address(lease):
    return lease["attachments"][0]["addresses"][0]["address"]


def phase(plane, name):
    return next((pod["status"]["phase"] for pod in plane.get("pods") if pod["metadata"]["name"] == name), None)


def install_moorline(plane):
    plane.kubectl("apply", "-k", ROOT / "deploy/cluster")
    plane.kubectl("delete", "-f", ROOT / "deploy/cluster/webhooks.yaml")  # no pod of the agent runs to serve them
    plane.kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant")
    forged = o.claim("probe", o.network(o.macvlan()))
    forged["metadata"]["finalizers"] = [names.LEASE_FINALIZER]
    until(
        lambda: (
            "only Moorline"
            in plane.attempt(*TENANT, "create", "--dry-run=server", "-f", "-", text=json.dumps(forged)).stderr
        )
    )


@pytest.fixture
def plane(shared_planes):
    with shared_planes.lend(install_moorline) as lent:
        yield lent


@pytest.fixture
async def site(plane, fleet_of):
    plane.apply(
        o.node("n1"), o.template("vlan", o.network(o.vlan(300, NET))), o.template("mac", o.network(o.macvlan(NET)))
    )
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as fleet:
        yield fleet


@pytest.mark.parametrize("ending", ["the node answers", "moorline release", "out-of-service"])
async def test_a_force_deleted_pod_on_a_silent_node_keeps_its_address_and_vlan(plane, site, ending):
    plane.apply(o.pod("old", "vlan", **OURS))
    await eventually(lambda: phase(plane, "old") == "Running")
    assert "has not been deleted" in (await site.command("release", "--node", "n1")).stderr
    site.kill("node-driver-site")
    plane.kubectl("delete", "pod", "old", "--force")
    plane.apply(o.pod("new", "vlan", tolerations=[{"operator": "Exists"}], **OURS))
    await eventually(lambda: site.metrics("ipam").get(("moorline_subnet_addresses", "held", "net")) == 1)
    await eventually(lambda: "VLAN 300 on eth0 is taken" in reason(plane, "new"))
    assert address(leases(plane)["old"]) == "10.1.0.1/24"
    for question in (["10.1.0.1/24"], ["--vlan", "300"]):
        assert (await site.command("who", *question)).stdout.splitlines()[1].split()[:4] == [
            "default/old",
            "ended",
            "site",
            "n1",
        ]
    audit = await site.command("audit", "-o", "json")
    assert audit.returncode == 0 and [each["kind"] for each in json.loads(audit.stdout)["findings"]] == [
        "held",
        "silent-node",
    ]

    if ending == "the node answers":
        site.child("node-driver-site").start()
    elif ending == "moorline release":
        alive = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2020-01-01T00:00:00Z"}
        plane.kubectl(
            "patch", "node", "n1", "--subresource=status", "-p", json.dumps({"status": {"conditions": [alive]}})
        )
        await eventually(lambda: plane.get("nodes")[0]["status"]["conditions"])
        shown = await site.command("release", "--node", "n1", "--dry-run")
        assert "pod default/old (ended): 10.1.0.1/24, VLAN 300 on eth0" in shown.stdout
        refused = await site.command("release", "--node", "n1")
        assert refused.returncode == 1 and "since it is Ready" in refused.stderr and "old" in leases(plane)
        forced = await site.command("release", "--node", "n1", "--force")
        assert forced.stdout == shown.stdout + "released the lease of pod default/old\n"
    else:
        plane.kubectl("taint", "node", "n1", "node.kubernetes.io/out-of-service=dead:NoSchedule")
    await eventually(lambda: list(leases(plane)) == ["new"] and len(plane.get("resourceclaims")) == 1)
    assert address(leases(plane)["new"]) == "10.1.0.2/24"
    assert (await site.command("who", "10.1.0.1")).returncode == 1


async def test_a_recreated_member_waits_for_its_silent_node_or_if_opted_out_gets_another_address(plane, site):
    opted_out = o.workload("StatefulSet", "db", "mac", replicas=1)
    opted_out["spec"]["template"]["metadata"]["annotations"] = {names.KEEP_ADDRESSES: "false"}
    plane.apply(opted_out, o.workload("StatefulSet", "peer", "mac", replicas=1))
    await eventually(lambda: phase(plane, "db-0") == phase(plane, "peer-0") == "Running")
    stale, kept = leases(plane)["db-0"], leases(plane)["peer-0"]
    site.kill("node-driver-site")
    plane.kubectl("delete", "pod", "db-0", "peer-0", "--force")

    def held(name):
        data = (entry["data"] for claim in plane.get("resourceclaims") for entry in claim["status"].get("devices", ()))
        return sorted((lease for lease in data if lease["pod"] == name), key=address)

    await eventually(lambda: len(held("db-0")) == 2 and set(bound(plane)) == {"db-0"} and phase(plane, "peer-0"))
    await eventually(lambda: "until node n1 confirms that it is gone" in reason(plane, "peer-0"))
    old, fresh = held("db-0")
    assert old == stale and fresh["podUid"] == plane.get("pod", "db-0")["metadata"]["uid"] != stale["podUid"]
    assert held("peer-0") == [kept]
    site.child("node-driver-site").start()
    await eventually(lambda: held("db-0") == [fresh] and phase(plane, "db-0") == phase(plane, "peer-0") == "Running")
    assert list(map(address, held("peer-0"))) == [address(kept)]
    assert (
        await site.command("audit")
    ).stdout == "Compared 2 leases in 1 clusters with 1 nodes: no duplicates or orphans.\n"


async def test_pods_that_end_while_the_agent_is_down_are_released_at_its_start(plane, site):
    plane.apply(*o.pods(4, "mac", **OURS))
    await eventually(lambda: [pod["status"]["phase"] for pod in plane.get("pods")] == ["Running"] * 4)
    site.child("agent-site").process.terminate()
    site.child("agent-site").process.wait()
    plane.kubectl("delete", "pod", "p0")
    for name, ending in (("p1", "Succeeded"), ("p2", "Failed")):
        plane.kubectl("patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": {"phase": ending}}))
    assert len(leases(plane)) == 4
    site.child("agent-site").start()
    await eventually(lambda: list(leases(plane)) == ["p3"])
    assert list(bound(plane)) == ["p1", "p2", "p3"]
    await site.used("net", 1)


async def test_a_tenant_can_neither_forge_nor_drop_a_lease(plane, site):
    plane.apply(
        o.claim("held", o.network(o.vlan(300, NET))),
        o.pod("p", claims=["held"], **OURS),
        o.claim("own", o.network(o.macvlan(NET))),
    )
    await eventually(lambda: "networkData" in json.dumps(plane.get("resourceclaim", "held")))
    status = plane.get("resourceclaim", "held")["status"]

    def attempt(name, patch):
        part = ["--subresource=status"] * ("status" in patch)
        return plane.attempt(
            *TENANT, "patch", "resourceclaim", name, "--type=merge", *part, "-p", json.dumps(patch)
        ).stderr

    assert attempt("held", {"metadata": {"labels": {"harmless": "yes"}}}) == ""
    assert "only Moorline adds and removes the finalizer" in attempt("held", {"metadata": {"finalizers": None}})
    assert "Forbidden" in attempt("own", {"status": status})

    # Even the rights of another scheduler are not enough.
    plane.kubectl("create", "role", "statuses", "--verb=get,patch", "--resource=resourceclaims/status")
    plane.kubectl("create", "rolebinding", "statuses", "--role=statuses", "--user=tenant")
    await eventually(lambda: "schedulerName: moorline" in attempt("own", {"status": status}))
    stranger = {"resource": "pods", "name": "q", "uid": "u"}
    changed = json.loads(json.dumps(status["devices"]).replace("10.1.0.1/24", "10.1.0.9/24"))
    for patch in (
        dict.fromkeys(status),
        {"devices": None},
        {"devices": changed},
        {"reservedFor": [*status["reservedFor"], stranger]},
    ):
        assert "only Moorline" in attempt("held", {"status": patch})
    plane.kubectl(*TENANT, "delete", "resourceclaim", "held", "--wait=false")
    assert plane.get("resourceclaim", "held")["status"] == status


async def test_subnets_as_custom_resources(plane, site):
    def row(name):
        return plane.kubectl("get", "subnets", name, "--no-headers").split()[1:6]

    def message():
        return plane.get("subnet", "rack")["status"]["conditions"][0].get("message", "")

    plane.apply(o.subnet("rack", "10.2.0.0/29"), o.subnet("v6", "fd00::/64"), o.subnet("wrong", "10.3.0.0/31"))
    plane.apply(o.template("rack", o.network(o.macvlan("10.2.0.0/24"))), *o.pods(2, "rack", **OURS))
    await eventually(lambda: row("rack") == ["10.2.0.0/29", "6", "2", "4", "True"])
    assert row("v6")[1] == str(2**64 - 2) and row("wrong")[-1] == "False"
    before = leases(plane)

    plane.apply(o.subnet("rack", "10.2.0.0/24"))
    await eventually(lambda: row("rack") == ["10.2.0.0/24", "254", "2", "252", "True"])
    plane.apply(o.subnet("rack", "10.2.0.0/24", rangeStart="10.2.0.100"))
    await eventually(lambda: "is leased to pod default/p" in message())
    assert row("rack")[1:] == ["254", "2", "252", "False"] and leases(plane) == before
    status = plane.get("subnet", "rack")["status"]
    assert status["observedGeneration"] == status["conditions"][0]["observedGeneration"] == 3

    plane.kubectl("delete", "subnet", "rack", "--wait=false")
    assert "rack" in [each.name for each in await site.hub.subnets()]
    plane.kubectl("delete", "pods", "--all")
    await eventually(lambda: not plane.answers("get", "subnet", "rack"))
    assert [each.name for each in await site.hub.subnets()] == ["net", "v6"]


async def test_vlan_pools_as_custom_resources(plane, site):
    def ready(name):
        (condition,) = plane.get("vlanpool", name).get("status", {}).get("conditions", [{}])
        return condition.get("status"), condition.get("message", "")

    plane.apply(o.vlan_pool("red", "300-310", "red"), o.vlan_pool("wrong", "310-300", "red"))
    await eventually(lambda: ready("red")[0] == "True" and ready("wrong")[0] == "False")
    assert "spec.vlans" in ready("wrong")[1]
    plane.apply(o.vlan_pool("wrong", "400-410", "red"))
    plane.kubectl("wait", "--for=condition=Ready", "vlanpool/wrong")
    assert plane.get("vlanpool", "wrong")["status"]["observedGeneration"] == 2
    assert "kubectl delete vlanpool red" in (await site.command("delete", "vlanpool", "red")).stderr
    assert "300-310" in str(plane.get("configmaps", "-A")), "the agent has a pool that is Ready"
    plane.apply(o.template("tagged", o.network(o.vlan(305))), o.pod("outsider", "tagged", **OURS))
    await eventually(lambda: "VLAN 305, in VlanPool red, is reserved" in reason(plane, "outsider"))
    plane.kubectl("delete", "vlanpools", "--all")
    await eventually(lambda: "outsider" in leases(plane))


async def test_a_multus_pod_is_pointed_to_convert_whose_output_kubectl_takes(plane, site):
    plane.apply(o.pod("old", annotations={names.MULTUS_NETWORKS: "storage"}, **OURS))
    await eventually(lambda: "`moorline convert`" in reason(plane, "old"))
    plane.kubectl("annotate", "node", "n1", f"{names.SIMULATED_LINKS}=eth0,eth1")
    plane.kubectl("apply", "-f", "-", text=moorline("convert", "-f", ROOT / "examples/multus.yaml").stdout)
    await eventually(lambda: sorted(map(address, leases(plane).values())) == ["198.51.100.11/24", "198.51.100.13/24"])
    assert "reserves it" in (await site.command("who", "198.51.100.12")).stdout
