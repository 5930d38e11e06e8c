"""Unedited Multus workloads in a managed namespace, on a real kubelet whose node has no Multus."""

import json
import signal
from pathlib import Path

from moorline_model import names
from tests.node.site import RUNNABLE
from tests.services.test_real_clusters import NET, leases, reason
from tests.support import multus
from tests.support import objects as o
from tests.support.kubelet import NAME
from tests.support.multus import definition, network_status, using, workload
from tests.support.namespaces import addresses_of, ip, neighbour, pings
from tests.support.waiting import eventually

CHART = Path(__file__).with_name("chart")
V1 = {"cniVersion": "1.0.0"}


async def installed(site):
    """Installs the chart, and returns each function's pod and its network."""
    site.plane.helm("install", "core", CHART)
    pods = {pod["metadata"]["labels"]["app"]: name for name, pod in (await site.running_pods(3)).items()}
    assert pings(site.node.sandbox(pods["smf"])[1], "10.4.0.1")
    networks = {app: site.network_of(name) for app, name in pods.items()}

    def status_of(name):
        entries = network_status(site.plane.get("pod", name))
        assert entries.keys() == site.links(name).keys()
        assert all(entry["mac"] == site.links(name)[link]["address"] for link, entry in entries.items())
        return [(each["name"], link, each.get("default") or each["ips"]) for link, each in entries.items()]

    statuses = {app: await eventually(lambda name=name: status_of(name)) for app, name in pods.items()}
    schedulers = {pod["spec"]["schedulerName"] for pod in site.plane.get("pods")}
    site.plane.helm("uninstall", "core")
    await eventually(lambda: not site.plane.get("pods"))
    return networks, statuses, schedulers


async def test_a_chart_gets_the_interfaces_addresses_and_routes_that_multus_gives(multus_site):
    site, plane = multus_site, multus_site.plane
    multus.add_namespace(plane, "infra")
    plane.apply(definition("shared", V1 | o.macvlan("10.8.0.0/24"), namespace="infra"))
    multus.install(site.node)
    site.start_driver()
    networks, statuses, schedulers = await installed(site)
    assert schedulers == {"default-scheduler"}
    links, routes = networks["upf"]
    assert links["n4"] == ("macvlan", 1500, ["10.4.0.1/24", "fd00:4::1/64"], "02:00:00:00:04:01")
    assert links["net3"][2] == ["10.5.0.1/24"] and [dev for dst, _, dev in routes if dst == "default"] == [
        "n4",
        "n3",
        "eth0",
    ]
    assert [route for route in networks["smf"][1] if route[0] == "default"] == [("default", "10.5.0.254", "net2")]
    assert ("infra/shared", "net2", ["10.8.0.1"]) in statuses["probe"]

    multus.uninstall(site.node)
    await site.has_multus(False)
    multus.manage(plane)
    assert await installed(site) == (networks, statuses, {names.SCHEDULER})
    await site.is_empty()
    await eventually(lambda: not plane.get("overlappingrangeipreservations", "-A"))
    assert not multus.pool_entries(plane, "10.9.0.0-24")


async def test_seven_replicas_on_five_addresses_and_what_happens_without_the_agent(multus_site):
    site, plane = multus_site, multus_site.plane
    site.start_driver()
    multus.manage(plane)
    multus.add_namespace(plane, "plain")
    plane.apply(workload("Deployment", "web", "small", RUNNABLE, replicas=7))
    await eventually(lambda: len(plane.get("pods")) == 7)
    first = plane.get("pods")[0]["metadata"]["name"]
    await eventually(lambda: "NetworkAttachmentDefinition default/small does not exist" in reason(plane, first))
    plane.apply(definition("small", V1 | o.macvlan("10.7.0.0/29", gateway="10.7.0.1")))
    running = await site.running_pods(5)
    assert sorted(addresses_of(site.links(name)["net1"])[0] for name in running) == [
        f"10.7.0.{n}/29" for n in range(2, 7)
    ]
    waiting = [pod for pod in plane.get("pods") if pod["metadata"]["name"] not in running]
    assert [pod["spec"].get("nodeName") for pod in waiting] == [None, None]
    for pod in waiting:
        expected = "subnet 10.7.0.0/29 is exhausted (1 node: needs 1, 0 free). More nodes would not help."
        await eventually(lambda pod=pod, expected=expected: reason(plane, pod["metadata"]["name"]) == expected)

    plane.apply(using("small", "pinned", nodeName=NAME, **RUNNABLE))
    await site.told("pinned", "subnet 10.7.0.0/29 is exhausted")
    plane.kubectl("delete", "deployment", "web")
    await site.runs("pinned")
    assert site.has_its_addresses("pinned")

    site.fleet.child("agent-site").process.send_signal(signal.SIGKILL)
    plane.apply(using("small", "unmanaged", namespace="plain", **RUNNABLE), o.pod("ordinary", **RUNNABLE))
    await site.running_pods(3, "-A")
    refused = plane.attempt("create", "-f", "-", text=json.dumps(using("small", "managed", **RUNNABLE)))
    assert 'failed calling webhook "networks.moorline.dev"' in refused.stderr


async def test_deployments_that_the_hub_applies_get_their_interfaces_in_a_managed_namespace_and_in_another(multus_site):
    site, plane = multus_site, multus_site.plane
    site.start_driver()
    files = [o.make("v1", "Namespace", "managed", labels={names.MANAGED: "true"})]
    for namespace in ("managed", "plain"):
        files.append(definition("lan", V1 | o.macvlan(NET), namespace=namespace))
        files.append(workload("Deployment", namespace, "lan", RUNNABLE, namespace))
    applied = await site.fleet.command("apply", "-f-", "--wait", 90, text=o.as_yaml(files))
    assert applied.returncode == 0, applied

    managed, plain = (plane.get("pods", "-n", namespace)[0]["metadata"] for namespace in ("managed", "plain"))
    assert [pod["annotations"].get(names.MULTUS_NETWORKS) for pod in (managed, plain)] == ["lan", None]
    addresses = {pod["name"]: addresses_of(site.links(pod["name"])["net1"]) for pod in (managed, plain)}
    assert sorted(addresses.values()) == [["10.1.0.1/24"], ["10.1.0.2/24"]]
    assert {
        name: list(report.attachments[0].addresses) for name, report in (await site.fleet.pods()).items()
    } == addresses
    assert pings(site.node.sandbox(managed["name"])[1], addresses[plain["name"]][0].partition("/")[0])

    deleted = await site.fleet.command("delete", "-f-", text=o.as_yaml(files[1:]))
    assert deleted.returncode == 0, deleted
    await eventually(lambda: not plane.get("pods,resourceclaims,resourceclaimtemplates", "-n", "plain"))
    await eventually(lambda: not plane.get("pods,resourceclaims,network-attachment-definitions", "-n", "managed"))
    await site.is_empty()


async def test_the_nodes_policy_applies_to_definitions(multus_site):
    site, plane = multus_site, multus_site.plane
    ip("link set management-end up")
    ip("route add default via 198.19.0.254 dev management")
    site.start_driver()
    multus.manage(plane)
    host_local = {"type": "host-local", "subnet": "10.6.0.0/24", "routes": [{"dst": "192.0.2.0/24"}]}
    plane.apply(
        definition("host-nic", V1 | o.macvlan("10.7.0.0/24", parent=None)),
        definition("fast", V1 | {"type": "sriov", "vlan": 7}),
        definition("local", V1 | o.macvlan() | {"ipam": host_local}),
        *(using(name, name, **RUNNABLE) for name in ("host-nic", "fast", "local")),
    )
    await site.told("host-nic", "management carries the host's address, so definitions may use it only with")
    await site.told("fast", "no Multus, and Moorline cannot make default/fast: plugin type 'sriov' is not supported")
    await site.told(
        "local", "IPAM type host-local, whose range Moorline serves itself if the agent has --serve-host-local"
    )
    assert not leases(plane) and not any(pod["spec"].get("nodeName") for pod in plane.get("pods"))

    with neighbour("10.7.0.1/24", wire="management-end"):
        site.node.stop("driver", signal.SIGTERM)
        site.start_driver("--share-host-nic")
        site.fleet.child("agent-site").command.append("--serve-host-local")
        site.fleet.restart("agent-site")
        await site.runs("host-nic", "local")
        assert addresses_of(site.links("host-nic")["net1"]) == ["10.7.0.2/24"]  # the first is set aside
        assert pings(site.node.sandbox("host-nic")[1], "10.7.0.1")
    links, routes = site.network_of("local")
    assert (
        links["net1"][2] == site.leased("local") == ["10.6.0.2/24"] and ("192.0.2.0/24", "10.6.0.1", "net1") in routes
    )

    plane.apply(o.template("host", o.network(o.macvlan(parent="management"))))
    plane.apply(o.pod("claimant", "host", schedulerName=names.SCHEDULER, **RUNNABLE))
    await site.told("claimant", "no NIC offers macvlan on management")
