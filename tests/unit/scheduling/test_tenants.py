"""VlanPools, and a Subnet's limit for each namespace."""

import pytest

from moorline_manifests.findings import InputError
from moorline_model import names
from tests.support import objects as o
from tests.support.multus import definition
from tests.support.planning import codes, one, plan, read
from tests.unit.scheduling.test_definitions import World, managed, node

POOL = o.vlan_pool("a", "300-302,400", "ta", parents=["eth0"])
HOST = [o.node("n1"), o.nics("n1", "eth0", "eth1")]
ANY_VLAN = {"type": "vlan", "ipam": {}}


def uses(config, namespace, count=1, selectors=()):
    template = o.template("net", o.network(config, selectors=selectors), namespace)
    return [template, o.pods(count, "net", namespace=namespace, prefix=namespace)]


def bridge(**keys):
    return {"type": "bridge", "bridge": "br0", "ipam": {}} | keys


@pytest.mark.parametrize(
    "config",
    [
        o.vlan(301),
        o.vlan(5, parent="eth0.301"),
        o.macvlan(parent="eth0.301"),
        o.macvlan(parent="eth0.301.7"),
        {"type": "ipvlan", "master": "eth0.400", "ipam": {}},
        {"type": "host-device", "device": "eth0.301"},
        {"type": "host-device", "device": "eth0"},
        bridge(vlan=301),
        bridge(vlanTrunk=[{"id": 7}, {"id": 400}]),
        bridge(vlanTrunk=[{"minID": 2, "maxID": 4094}]),
    ],
    ids=str,
)
def test_only_a_pools_namespaces_use_its_ids_by_whatever_plugin(config):
    assert "in VlanPool a, is reserved for other namespaces" in one(HOST, POOL, uses(config, "tb")).reason
    assert "vlan-reserved" not in codes(one(HOST, POOL, uses(config, "ta")))
    assert "vlan-reserved" not in codes(
        one(HOST, o.vlan_pool("a", "300-400", "ta", clusters=["far"]), uses(config, "tb"))
    )


@pytest.mark.parametrize(
    "config",
    [
        {"type": "sriov", "vlan": 301},
        {"type": "ovs", "bridge": "br", "trunk": [{"minID": 100, "maxID": 2000}]},
        {"type": "ovn-k8s-cni-overlay", "vlanID": 400},
        {"type": "other", "master": "eth0.301"},
        {
            "type": "bridge",
            "bridge": "br0",
            "vlanTrunk": [{"id": 301}],
            "ipam": {"type": "host-local", "dataDir": "/x"},
        },
    ],
    ids=str,
)
def test_the_same_holds_for_what_only_multus_makes(config):
    assert not isinstance(World(node(multus=True), definition("lan", config)).place(managed("lan")), str)
    assert "in VlanPool a" in World(node(multus=True), POOL, definition("lan", config)).place(managed("lan"))


@pytest.mark.parametrize("multus", [False, True])
@pytest.mark.parametrize("config", [o.macvlan(parent="storage"), o.vlan(5, parent="storage")], ids=str)
def test_the_same_holds_for_a_link_that_the_host_has_put_on_the_vlan(config, multus):
    def place(pool, wire=("eth0", 301)):
        host = node(multus=multus, links=("storage",), vlan_links={"storage": (wire,)})
        return World(host, pool, definition("lan", config)).place(managed("lan"))

    assert "VLAN 301, in VlanPool a, is reserved" in place(POOL)
    assert not isinstance(place(POOL, ("eth1", 301)), str)
    assert not isinstance(place(POOL, ("eth0", 303)), str)
    assert not isinstance(place([POOL, o.vlan_pool("shared", 301, "default")]), str)


def test_the_same_holds_for_a_bridge_whose_uplink_is_on_the_vlan():
    host = node(multus=True, vlan_links={"br0": (("eth0", 301),)})
    assert "in VlanPool a" in World(host, POOL, definition("lan", bridge())).place(managed("lan"))
    assert not isinstance(World(host, POOL, definition("lan", bridge(bridge="br1"))).place(managed("lan")), str)


def test_the_same_id_on_another_parent_is_free_and_is_found():
    for config in (o.vlan(301, parent="eth1"), ANY_VLAN | {"vlanId": 301}, {"type": "host-device"}):
        assert one(HOST, POOL, uses(config, "tb")).attachments[0].parent == "eth1"
    selector = f'device.attributes["{names.DRIVER}"].vlanId == 301'
    assert codes(one(HOST, POOL, uses(ANY_VLAN | {"master": "eth0"}, "tb", selectors=[selector]))) == {"vlan-reserved"}


def test_an_id_is_picked_from_the_namespaces_own_pools_and_from_nobody_elses():
    squatter = o.template("squatter", o.network(o.vlan(300)), "tb")
    *placed, last = plan(HOST, POOL, squatter, uses(ANY_VLAN, "ta", 5))
    assert [(report.attachments[0].parent, report.attachments[0].vlan) for report in placed] == [
        ("eth0", vlan) for vlan in (300, 301, 302, 400)
    ]
    assert codes(last) == {"vlan-taken"}
    assert one(HOST, o.vlan_pool("low", "2-9", "ta"), uses(ANY_VLAN, "tb")).attachments[0].vlan == 10


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        (o.vlan_pool("a", "310-300", "ta"), "spec.vlans"),
        (o.vlan_pool("a", 5000, "ta"), "spec.vlans"),
        (o.vlan_pool("a", "", "ta"), "names no VLAN id"),
        (o.vlan_pool("a", 300), "spec.namespaces"),
        (o.subnet("net", "10.1.0.0/24", maxPerNamespace=0), "spec.maxPerNamespace"),
    ],
)
def test_a_wrong_pool_or_limit_is_an_error_on_its_field(pool, words):
    with pytest.raises(InputError, match=words):
        read(pool)


def test_a_limit_counts_each_namespaces_addresses_in_all_clusters_and_no_wider_subnet_undoes_it():
    hosts = o.host("a1", "a"), o.host("b1", "b")
    subnets = o.subnet("net", "10.1.0.0/24", maxPerNamespace=5), o.subnet("wide", "10.1.0.0/16")
    twice = o.macvlan("10.1.0.0/24", "10.1.0.0/24")
    reports = plan(*hosts, *subnets, uses(twice, "ta", 3), uses(twice, "tb", 2))
    assert [report.state for report in reports] == ["placed", "placed", "pending", "placed", "placed"]
    assert "may have of subnet net (2 nodes: needs 2, 1 free). More nodes would not help" in reports[2].reason
