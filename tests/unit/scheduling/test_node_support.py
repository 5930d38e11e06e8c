"""What a node would refuse or fail is known before the bind, and `check`, `plan` and the driver agree on it."""

import pytest

from moorline_cli.commands.check.run import findings_in
from moorline_model import names
from moorline_model.codec import convert, encode
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.network import cni
from moorline_model.network.leases import Attachment
from moorline_model.node_support import Bridge, NodeSupport, obstacle_to, support_in
from tests.support import objects as o
from tests.support.planning import codes, fits, one, plan

NET = "10.1.0.0/24"
SUPPORT = NodeSupport(
    plugins=("tuning", "sbr", "bandwidth"),
    ipams=("host-local",),
    vlans="100-199",
    bridges={
        "br0": Bridge(1500),
        "br-down": Bridge(1500, carrier=False),
        "br-local": Bridge(filters_vlans=False, addresses=("10.1.0.9/24", "fd00::9/64")),
    },
    bridges_lack=("ipMasq",),
    sysctls=(r"^net\.ipv4\.conf\.IFNAME\.", "(broken"),
)
BRIDGE = {"type": "bridge", "bridge": "br0"}
NIC_MAC = "02:00:00:00:00:aa"
IPVLAN = {"type": "ipvlan", "master": "eth0"}


def node(name="n1", mtu=1500, carrier=True, support=SUPPORT, links=("eth0",), **settings):
    nics = o.nics(name, *links, plugins=cni.PARENT_KEYS, **settings)
    nics["metadata"]["annotations"] = {names.NODE_SUPPORT: encode(support).decode()} if support else {}
    for nic in nics["spec"]["devices"]:
        nic["attributes"] |= {"mtu": {"int": mtu}, "carrier": {"bool": carrier}, "mac": {"string": NIC_MAC}}
    return [o.node(name), nics]


def wanting(*configs, name="p"):
    return [o.template(name, o.network(*configs)), o.pod(name, name)]


def chain(first, *others):
    return {"plugins": [first, *others]}


def problems(*objects):
    found = findings_in([("f", o.as_yaml(o.subnet("net", NET), o.subnet("v6", "fd00::/64"), *objects))])
    return [f"{each.severity}: {each.message}" for each in found]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (o.macvlan() | {"mode": "l2"}, "use one of bridge, private, vepa"),
        (IPVLAN | {"mode": "bridge"}, "use one of l2, l3, l3s"),
        (o.macvlan() | {"mode": "passthru"}, "passthru mode would take the whole NIC"),
        (o.macvlan() | {"mac": "01:00:5e:00:00:01"}, "multicast or all-zero"),
        (
            chain(o.macvlan(), {"type": "tuning", "args": {"cni": {"mac": "00:00:00:00:00:00"}}}),
            "multicast or all-zero",
        ),
        (o.macvlan() | {"mac": "02:00:00-00:00:01"}, "write it as 02:00:00:00:00:01"),
        (chain(IPVLAN, {"type": "tuning", "mac": "02:00:00:00:00:01"}), "has its parent's MAC"),
        (o.macvlan() | {"mtu": "jumbo"}, "'jumbo' is not an MTU"),
        (chain(o.macvlan(), {"type": "tuning", "MTU": 10}), "10 is not an MTU"),
        (o.macvlan("fd00::/64") | {"mtu": 1200}, "need an MTU of 1280"),
        (o.macvlan() | {"ipam": {"type": "static"}}, "static IPAM has no addresses"),
        (o.macvlan(NET) | {"runtimeConfig": {"ips": ["10.1.0.9/24"]}}, "'runtimeConfig' is not allowed"),
        (o.macvlan(NET) | {"args": {"cni": {"IPS": ["10.1.0.9/24"]}}}, "would replace the leased addresses"),
        (chain(o.macvlan(), {"type": "tuning", "dataDir": "/etc"}), "'dataDir' is not allowed"),
        (chain(o.macvlan(), {"type": "tuning", "TYPE": "x"}), "must be spelled 'type'"),
        (chain(o.macvlan(), {"type": "tuning", "sysctl": {}, "SYSCTL": {"net.x": "1"}}), "must be spelled 'sysctl'"),
        (chain(o.macvlan(), {"type": "tuning", "sysctl": {"kernel.panic": "1"}}), "only sysctls under `net.`"),
        (chain(o.macvlan(), {"type": "tuning", "sysctl": {"net.x": 1}}), 'write "1"'),
        (chain(o.macvlan(), {"type": "vrf"}), "needs a `vrfname`"),
        (chain(o.macvlan(), {"type": "bandwidth", "egressRate": 8, "egressBurst": 8}), "shapes only a bridge's port"),
        (chain(BRIDGE, {"type": "bandwidth", "ingressRate": 8}), "ingressRate and ingressBurst go together"),
        (chain(o.macvlan(NET), {"type": "sbr"}) | {"cniVersion": "0.2.0"}, "cannot chain plugins"),
        (o.macvlan() | {"cniVersion": "0.9"}, "is not a CNI version"),
        (o.macvlan() | {"name": "my net"}, "refuse the name"),
        (BRIDGE | {"bridge": "a-name-that-is-too-long"}, "cannot be the name of a link"),
        (BRIDGE | {"vlan": 5000}, "5000 is not a VLAN id"),
        (BRIDGE | {"vlanTrunk": [{"minID": 9, "maxID": 3}]}, "a range from `minID` to `maxID`"),
        (BRIDGE | {"vlanTrunk": [{"ID": 1}]}, "a VLAN id in `id`"),
        (BRIDGE | {"isGateway": "false"}, "expected true or false"),
        (o.macvlan(NET, routes=[{"dst": "192.0.2.0/24", "gw": "10.9.9.1"}]), "gateway 10.9.9.1 is in none"),
        (
            chain(o.macvlan("fd00::/64"), {"type": "tuning", "sysctl": {"net.ipv6.conf.IFNAME.disable_ipv6": "1"}}),
            "would remove the interface's IPv6 addresses",
        ),
    ],
)
def test_what_no_node_would_make_is_invalid_in_plan_and_an_error_in_check(config, words):
    report = one(node(), o.subnet("net", NET), o.subnet("v6", "fd00::/64"), wanting(config))
    assert report.state == "invalid" and words in report.reason
    (problem,) = problems(wanting(config))
    assert problem.startswith("error") and words in problem


@pytest.mark.parametrize(
    ("configs", "words"),
    [
        ((o.macvlan(), IPVLAN), "eth0 cannot carry both macvlan and ipvlan-l2"),
        ((IPVLAN, IPVLAN | {"mode": "l3"}), "eth0 cannot carry both ipvlan-l2 and ipvlan-l3"),
        ((o.macvlan(parent="eth0.150"), {"type": "host-device", "device": "eth0"}), "host-device takes all of eth0"),
        ((o.macvlan(parent="eth0.150"), o.vlan(150)), "VLAN 150 on eth0 cannot be both"),
    ],
)
def test_interfaces_that_rule_each_other_out_whether_in_one_claim_or_two(configs, words):
    apart = [o.template(f"t{n}", o.network(config)) for n, config in enumerate(configs)]
    for template in apart:
        del template["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"]["ifName"]
    for objects in (wanting(*configs), [*apart, o.pod("p", "t0", "t1")]):
        report = one(node(), objects)
        assert report.state == "invalid" and words in report.reason
        (problem,) = problems(objects)
        assert words in problem


@pytest.mark.parametrize(
    ("config", "settings", "reason"),
    [
        (o.macvlan() | {"mtu": 9000}, {}, "the MTU of eth0 is too small (1 node: needs 9000, has 1500)"),
        (chain(o.vlan(150), {"type": "tuning", "args": {"cni": {"mtu": 1501}}}), {}, "needs 1501, has 1500"),
        (BRIDGE | {"mtu": 9000}, {"mtu": 9000}, "the MTU of br0 is too small"),
        (o.macvlan(), {"carrier": False}, "eth0 has no carrier"),
        (o.vlan(150), {"carrier": False}, "eth0 has no carrier"),
        (BRIDGE | {"bridge": "br-down"}, {}, "br-down has no carrier"),
        (BRIDGE | {"bridge": "br-data"}, {}, "bridge br-data does not exist, and a new one would have no uplink"),
        (BRIDGE | {"bridge": "br-local", "vlan": 100}, {}, "does not allow VLAN filtering on br-local"),
        (BRIDGE | {"ipMasq": True}, {}, "does not allow a bridge with ipMasq"),
        (o.macvlan() | {"mac": NIC_MAC.upper()}, {}, "a macvlan with the MAC address of eth0"),
        (BRIDGE | {"vlan": 1}, {}, "does not allow VLAN 1"),
        (BRIDGE | {"vlanTrunk": [{"id": 100}, {"minID": 190, "maxID": 210}]}, {}, "does not allow VLAN 200"),
        (chain(o.macvlan(), {"type": "vrf", "vrfname": "red"}), {}, "lacks or does not allow plugin vrf"),
        (o.macvlan() | {"ipam": {"type": "dhcp"}}, {}, "does not allow IPAM type dhcp"),
        (
            chain(o.macvlan(), {"type": "tuning", "sysctl": {"net.core.somaxconn": "9"}}),
            {},
            "sysctl net.core.somaxconn",
        ),
    ],
)
def test_what_this_node_cannot_make_waits_with_the_reason_that_its_driver_would_give(config, settings, reason):
    objects = node(**settings)
    report = one(objects, wanting(config))
    assert report.state == "pending" and reason in report.reason
    assert any(problem.startswith("warning: no node in the files") for problem in problems(objects, wanting(config)))

    piece, interface = convert(objects[1], ResourceSlice), cni.interface_of({"config": config})
    attachment = Attachment("r", "net1", interface.plugin, interface.parent, "eth0", interface.vlan)
    assert report.shortages == (obstacle_to(attachment, interface, piece.spec.devices, support_in(piece)),)


@pytest.mark.parametrize(
    "config",
    [
        chain(
            o.macvlan(NET) | {"mtu": 1500},
            {"type": "sbr"},
            {"type": "tuning", "sysctl": {"net.ipv4.conf.IFNAME.x": "1"}},
        ),
        chain(BRIDGE | {"vlan": 100}, {"type": "bandwidth", "egressRate": 8, "egressBurst": 8}),
        chain({"type": "host-device", "device": "eth0"}, {"type": "tuning", "mtu": 9000}),
        BRIDGE | {"bridge": "br-local", "mtu": 9000},
        BRIDGE | {"bridge": "br-routed", "isGateway": True, "ipam": o.whereabouts(NET)},
    ],
)
def test_what_it_can_make_is_placed_without_a_word(config):
    assert fits(node(), o.subnet("net", NET), wanting(config)) == ["n1"] and problems(node(), wanting(config)) == []


@pytest.mark.parametrize(
    ("cidr", "gateway", "keys", "refusal"),
    [
        (NET, "10.1.0.9", {}, ""),
        (NET, None, {"forceAddress": True}, ""),
        ("fd01::/64", None, {}, ""),
        (NET, None, {}, "gateway 10.1.0.1/24 beside 10.1.0.9/24 on br-local"),
        ("10.2.0.0/24", "10.2.0.254", {}, "gateway 10.2.0.254/24 beside 10.1.0.9/24"),
        ("fd00::/64", None, {}, "gateway fd00::1/64 beside fd00::9/64"),
    ],
)
def test_a_bridge_takes_the_subnets_gateway_unless_its_own_address_is_in_the_way(cidr, gateway, keys, refusal):
    config = BRIDGE | {"bridge": "br-local", "isGateway": True, "ipam": o.whereabouts(cidr)} | keys
    report = one(node(), o.subnet("net", cidr, **({"gateway": gateway} if gateway else {})), wanting(config))
    assert report.state == ("pending" if refusal else "placed") and refusal in (report.reason or "")


def test_pods_that_differ_only_in_what_they_need_of_a_node_are_judged_apart():
    nodes = [node("small"), node("large", mtu=9000), node("silent", support=None)]
    configs = {"a": o.macvlan(), "b": o.macvlan() | {"mtu": 9000}, "c": chain(o.macvlan(), {"type": "portmap"})}
    reports = plan(nodes, [wanting(config, name=name) for name, config in configs.items()])
    assert [sorted(report.feasible_nodes) for report in reports] == [
        ["default/large", "default/silent", "default/small"],
        ["default/large"],
        ["default/silent"],
    ]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (chain(o.macvlan(), {"type": "portmap"}), "`--plugin portmap`"),
        (o.macvlan() | {"ipam": {"type": "host-local"}}, "repeats its addresses on every node"),
        (IPVLAN | {"ipam": {"type": "dhcp"}}, "shares its parent's MAC"),
    ],
)
def test_check_warns_of_what_a_driver_refuses_by_default(config, words):
    (problem,) = problems(wanting(config))
    assert problem.startswith("warning") and words in problem


def test_pods_share_a_subinterface_which_keeps_its_vlan_id_from_other_uses():
    shared = o.template("shared", o.network(o.macvlan(parent="eth0.150")))
    others = {
        "vlan": o.vlan(150),
        "ipvlan": IPVLAN | {"master": "eth0.150"},
        "whole": {"type": "host-device", "device": "eth0"},
    }
    free = {"next-vlan": o.vlan(151), "untagged": IPVLAN}
    reports = plan(node(), shared, o.pods(3, "shared"), [wanting(c, name=name) for name, c in (others | free).items()])
    assert [report.state for report in reports] == ["placed"] * 3 + ["pending"] * 3 + ["placed"] * 2
    assert [codes(report) for report in reports[3:6]] == [{"vlan-taken"}, {"vlan-taken"}, {"parent-taken"}]
    assert {(each.parent, each.vlan) for report in reports[:3] for each in report.attachments} == {("eth0.150", 150)}
    assert (
        "VLAN 150 on eth0 is taken"
        in one(node(), wanting(o.vlan(150), name="first"), shared, o.pod("p", "shared")).reason
    )


def test_a_subinterface_needs_its_id_offered_unless_the_host_offers_it_as_a_nic():
    wanted = wanting(o.macvlan(parent="eth0.150"))
    assert codes(one(node(vlans=range(100, 150)), wanted)) == {"no-parent"}
    taken = node(links=("eth0", "eth0.150"))
    taken[1]["spec"]["devices"][0]["attributes"]["takenVlanIds"] = {"string": "150"}
    (attachment,) = one(taken, wanted).attachments
    assert attachment.parent == "eth0.150"
    del taken[1]["spec"]["devices"][1]
    assert codes(one(taken, wanted)) == {"vlan-taken"}
