"""Who may have an address, a MAC or a picked VLAN id, however it is asked for."""

import json

import pytest

from moorline_model import names
from tests.support import objects as o
from tests.support.planning import addresses, codes, one, plan
from tests.unit.manifests.test_multus import definition, pool, using
from tests.unit.scheduling.test_networks import NET, OURS, asking

KEPT = o.subnet("cnf", NET, gateway="10.1.0.1", reserved=["10.1.0.77"], exclude=["10.1.0.32/28"], namespaces=["cnf"])
MAC = "02:00:00:00:00:01"


def static(address, parent="eth0", **plugin):
    return o.macvlan(parent=parent) | {"ipam": {"type": "static", "addresses": [{"address": address}]}} | plugin


def within(namespace, config, count=1, name="net"):
    return [o.template(name, o.network(config), namespace), o.pods(count, name, prefix=name, namespace=namespace)]


@pytest.mark.parametrize(
    ("namespace", "host", "expected"),
    [
        ("cnf", 9, set()),
        ("cnf", 33, set()),
        ("cnf", 1, {"address-reserved"}),
        ("cnf", 0, {"address-reserved"}),
        ("cnf", 255, {"address-reserved"}),
        ("cnf", 77, {"address-taken"}),
        ("other", 9, {"subnet-unreachable"}),
        ("other", 33, {"subnet-unreachable"}),
    ],
)
def test_a_fixed_address_follows_the_rules_of_the_most_specific_subnet(namespace, host, expected):
    report = one(o.host("n1"), KEPT, o.subnet("wide", "10.1.0.0/16"), within(namespace, static(f"10.1.0.{host}/16")))
    assert (codes(report), bool(report.node)) == (expected, not expected)


def test_a_wider_subnet_hands_out_nothing_that_a_narrower_one_keeps():
    wide = o.subnet("wide", "10.1.0.0/16")
    assert addresses(one(o.host("n1"), KEPT, wide, within("other", o.macvlan("10.1.0.0/16")))) == ["10.1.1.0/16"]
    excluding = o.subnet("open", NET, exclude=["10.1.0.0/28"])
    assert addresses(one(o.host("n1"), excluding, wide, asking(o.macvlan("10.1.0.0/16")))) == ["10.1.0.16/16"]


@pytest.mark.parametrize("subnets", [[], [o.subnet("net", NET)], [o.subnet("net", NET, exclude=["10.1.0.9"])]])
def test_a_fixed_address_goes_to_one_pod_in_the_fleet(subnets):
    pinned = [o.pod(cluster, "net", annotations={names.CLUSTERS: cluster}) for cluster in "ab"]
    template = o.template("net", o.network(static("10.1.0.9/24")))
    first, second = plan(o.host("a1", "a"), o.host("b1", "b"), subnets, template, pinned)
    assert addresses(first) == ["10.1.0.9/24"] and "address-taken" in codes(second)


def test_outside_every_subnet_an_address_is_unique_on_its_nic_and_vlan():
    configs = [static("192.0.2.1/24", parent) for parent in ("eth0", "eth1", "eth0")]
    wanted = [asking(config, name=f"net{number}") for number, config in enumerate(configs)]
    assert [codes(each) for each in plan(o.node("n1"), o.nics("n1", "eth0", "eth1"), wanted)] == [
        set(),
        set(),
        {"address-taken"},
    ]


@pytest.mark.parametrize(
    "config",
    [
        o.macvlan(NET, routes=[{"dst": "0.0.0.0/0", "gw": "10.1.0.1"}]),
        {"type": "bridge", "bridge": "br0", "isGateway": True, "ipam": o.whereabouts(NET)},
    ],
    ids=["routes", "isGateway"],
)
def test_a_router_is_handed_out_to_no_pod_of_its_network(config):
    reports = plan(o.host("n1"), o.subnet("net", NET), asking(o.macvlan(NET), name="other"), asking(config))
    assert [addresses(report) for report in reports] == [["10.1.0.2/24"], ["10.1.0.3/24"]]


ROUTES = [{"dst": "0.0.0.0/0", "gw": "10.1.0.1"}]
BRIDGE = {"type": "bridge", "bridge": "br0", "isGateway": True}
ROUTED = json.dumps([{"name": "default/x", "interface": "net1", "gateway": ["10.1.0.1"]}])


@pytest.mark.parametrize("network", ["", "lan"])
@pytest.mark.parametrize(
    "naming",
    [
        definition("x", o.macvlan() | {"ipam": {"type": "static", "routes": ROUTES}}),
        definition("x", o.macvlan() | {"ipam": {"type": "dhcp", "routes": ROUTES}}),
        definition("x", BRIDGE | {"ipam": {"type": "host-local", "subnet": NET}}),
        definition("x", BRIDGE | {"ipam": {"type": "host-local", "ranges": [[{"gateway": "10.1.0.1"}]]}}),
        [definition("x", o.macvlan()), using([{"name": "x", "default-route": ["10.1.0.1"]}], "later")],
        o.pod("old", annotations={names.NETWORK_STATUS: ROUTED}, nodeName="n1"),
        o.pod("old", annotations={names.OLDER_NETWORK_STATUS: ROUTED}, nodeName="n1"),
    ],
    ids=["static", "dhcp", "isGateway", "host-local", "default-route", "network-status", "networks-status"],
)
def test_a_router_is_kept_though_what_names_it_gets_no_address_from_moorline(naming, network):
    pooled = asking(o.macvlan(NET, network_name=network))
    first, *_ = plan(o.host("n1"), o.subnet("net", NET, network=network), pooled, naming)
    assert addresses(first) == ["10.1.0.2/24"]


def test_one_config_cannot_withhold_a_subnet_as_its_routers():
    routes = [{"dst": "0.0.0.0/0", "gw": f"10.1.0.{host}"} for host in range(1, 255)]
    greedy = o.template("greedy", o.network(o.macvlan(NET, routes=routes)), "other")
    assert addresses(one(o.host("n1"), o.subnet("net", NET), greedy, asking(o.macvlan(NET)))) == ["10.1.0.17/24"]


@pytest.mark.parametrize(
    ("host", "expected"), [(1, {"address-reserved"}), (2, {"address-taken"}), (3, {"address-taken"}), (4, set())]
)
def test_a_static_address_belongs_to_the_network_whose_subnet_has_it(host, expected):
    lan = definition("lan", o.macvlan(NET, network_name="lan", gateway="10.1.0.1"))
    status = json.dumps([{"name": "default/lan", "interface": "net1", "ips": ["10.1.0.3"]}])
    running = o.pod("old", annotations={names.NETWORK_STATUS: status}, nodeName="n1")
    world = [o.host("n1"), lan, pool("lan-10.1.0.0-24", NET, 2), running]
    assert codes(one(world, asking(static(f"10.1.0.{host}/24")))) == expected


def test_a_static_address_that_several_networks_have_must_name_one():
    world = [o.host("n1"), *(o.subnet(name, NET, network=name) for name in ("red", "blue"))]
    config = static("10.1.0.9/24")
    assert "networks 'blue', 'red': name one" in one(world, asking(config)).reason
    config["ipam"]["network_name"] = "red"
    assert addresses(one(world, asking(config))) == ["10.1.0.9/24"]


def test_a_pool_skips_an_address_that_a_template_asks_for_by_number():
    reports = plan(o.host("n1"), o.subnet("net", NET), asking(o.macvlan(NET)), asking(static("10.1.0.1/24"), name="r"))
    assert [addresses(report) for report in reports] == [["10.1.0.2/24"], ["10.1.0.1/24"]]


def test_what_whereabouts_or_a_running_pod_shows_is_taken():
    status = json.dumps([{"name": "default/lan", "interface": "net1", "ips": ["10.1.0.2"], "mac": MAC}])
    running = o.pod("old", annotations={names.NETWORK_STATUS: status}, nodeName="n1")
    world = [o.host("n1"), definition("lan", o.macvlan(NET)), pool("10.1.0.0-24", NET, 1), running]
    assert addresses(one(world, using("lan"))) == ["10.1.0.3/24"]
    for taken in ("10.1.0.1/24", "10.1.0.2/24"):
        assert codes(one(world, asking(static(taken)))) == {"address-taken"}
    assert codes(one(world, using([{"name": "lan", "mac": MAC}]))) == {"mac-taken"}


def test_a_mac_goes_to_one_pod_on_a_segment_however_it_is_spelt():
    configs = [
        o.macvlan() | {"mac": MAC},
        {"plugins": [o.macvlan(), {"type": "tuning", "mac": "0200.0000.0001"}]},
        o.macvlan(parent="eth1") | {"mac": MAC},
    ]
    wanted = [asking(config, name=f"net{number}") for number, config in enumerate(configs)]
    reports = plan(o.node("n1"), o.nics("n1", "eth0", "eth1"), wanted)
    assert [codes(report) for report in reports] == [set(), {"mac-taken"}, set()]


def test_a_picked_vlan_id_is_not_1_nor_one_that_another_namespace_holds_or_names():
    named = o.template("named", o.network(o.vlan(2)), "third")
    wanted = [within(namespace, o.vlan(None)) for namespace in ("red", "blue")]
    reports = plan([o.host(f"n{number}") for number in range(2)], named, wanted, within("green", o.vlan(5)))
    assert [report.attachments[0].vlan for report in reports] == [3, 4, 5]


def selecting(namespace, expression):
    devices = o.network(o.vlan(None), selectors=[expression.replace("ID", f"{OURS}.vlanId")])
    return [o.template("net", devices, namespace), o.pod("p", "net", namespace=namespace)]


@pytest.mark.parametrize(
    ("red", "blue", "expected"),
    [
        ("ID == 2", "ID == 2 || ID > 100", [2, 101]),
        ("ID == 100 || ID == 101", "(ID == 100 || ID == 101) && true", [100, 101]),
        ("ID > 0", "2 == ID", [3, 2]),
        ("ID > 0", "!(ID == 2)", [2, 3]),
        ("ID == 7", "(true || false) && (ID == 7)", [7, 7]),
    ],
)
def test_a_selector_names_a_vlan_id_only_if_it_leaves_no_choice(red, blue, expected):
    reports = plan(o.host("n1"), o.host("n2"), selecting("red", red), selecting("blue", blue))
    assert [report.attachments[0].vlan for report in reports] == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [(BRIDGE | {"vlanTrunk": [{"id": 2}, {"minID": 3, "maxID": 9}]}, 10), (o.vlan(50, parent="eth0.2"), 3)],
    ids=["trunk", "outer id"],
)
def test_a_picked_vlan_id_is_none_that_another_namespaces_interface_is_also_on(config, expected):
    report = one(o.host("n1"), o.template("t", o.network(config), "red"), within("blue", o.vlan(None)))
    assert report.attachments[0].vlan == expected


def test_an_interface_has_at_most_16_addresses():
    fixed = [{"address": f"192.0.2.{number}/24"} for number in range(1, 10)]
    world = [o.host("n1"), o.subnet("net", NET)]
    assert len(addresses(one(world, asking(o.macvlan(*[NET] * 16))))) == 16
    for config in (o.macvlan(*[NET] * 17), o.macvlan(*[NET] * 8, addresses=fixed), o.macvlan(*[NET] * 1200)):
        refused, other = plan(world, asking(config), o.pod("other"))
        assert (refused.state, other.state) == ("invalid", "placed") and "can have 16" in refused.reason


def test_a_class_that_leaves_out_one_nic_keeps_the_others():
    selector = f'device.driver == "{names.DRIVER}" && {OURS}.name != "eth1"'
    narrow = o.make(o.DRA, "DeviceClass", "narrow", spec={"selectors": [{"cel": {"expression": selector}}]})
    config = o.cni("r", {"type": "macvlan"})
    devices = {"requests": [o.want("r", of="narrow")], "config": [{"opaque": config["opaque"]}]}
    report = one(o.node("n1"), o.nics("n1", "eth1", "eth2"), narrow, o.template("t", devices), o.pod("p", "t"))
    assert [each.parent for each in report.attachments] == ["eth2"]
