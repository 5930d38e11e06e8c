"""Pods with the Multus annotation, as the engine places them on nodes with and without Multus."""

import json

import pytest

from moorline_model import kinds, names
from moorline_model.codec import convert, encode
from moorline_model.network import cni
from moorline_model.network.holdings import wiring_of
from moorline_model.network.leases import lease_of, leased_addresses
from moorline_model.network.subnets import Subnet
from moorline_model.node_support import HostNic, NodeSupport
from moorline_model.reasons.text import clause
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.framework.interface import AnnotatePod, Feasible
from moorline_scheduling.plugins import REGISTRY
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature
from tests.support import objects as o
from tests.support.multus import definition, using

NET = "10.1.0.0/24"
KINDS = kinds.BY_NAME | {kind.name: kind for kind in (kinds.DEFINITION, kinds.VLAN_POOL)}
STATIC = o.macvlan() | {"ipam": {"type": "static"}}


def node(name="n1", *, multus=False, shares=None, links=("eth0",), host_nics=None, uplinked=(), **support):
    host_nics = host_nics or {"mgmt": HostNic(1500)} | {link: HostNic(1500) for link in links if multus}
    support = NodeSupport(
        ("tuning",),
        (),
        "2-4094",
        {},
        multus=multus,
        default_route="mgmt",
        host_nics=host_nics,
        host_nic_plugins=shares,
        uplinked_bridges=uplinked,
        **support,
    )
    nics = o.nics(name, *links, plugins=("macvlan", "ipvlan", "vlan"), vlans=range(2, 4095))
    nics["spec"]["devices"] = nics["spec"]["devices"][: len(links)]
    nics["metadata"]["annotations"] = {names.NODE_SUPPORT: encode(support).decode()}
    return [o.node(name), nics]


def typed(body):
    kind = KINDS[body["kind"]]
    metadata = {"uid": body["metadata"]["name"]} | ({"namespace": "default"} if kind.namespaced else {})
    return convert(body | {"metadata": metadata | body["metadata"]}, kind.type)


def managed(networks, name="p", **settings):
    pod = using(networks, name, **settings)
    pod["spec"]["resourceClaims"] = [{"name": names.NETWORKS_ENTRY, "resourceClaimName": f"{name}-networks"}]
    return pod


def running(networks, name, *entries, node="n1"):
    pod = using(networks, name, nodeName=node) | {"status": {"phase": "Running" if entries else "Pending"}}
    pod["metadata"]["annotations"] |= {names.NETWORK_STATUS: json.dumps(entries)} if entries else {}
    return pod


class World:
    def __init__(self, *objects):
        values = list(map(typed, o.flat(objects)))
        self.state = ClusterState("c", address_cache=AddressCache.owning(v for v in values if isinstance(v, Subnet)))
        for value in values:
            if not isinstance(value, Subnet):
                self.state.put(value)

    def place(self, pod):
        """Returns the pod's claim, or the reason why it has none."""
        resolved = self.state.resolve(typed(pod))
        outcome = evaluate(self.state, resolved) if isinstance(resolved, ResolvedPod) else resolved
        if not isinstance(outcome, Feasible):
            return clause(outcome)
        return reserve(self.state, resolved, outcome.fits[0], 0).claims[-1]

    def addresses(self, pod):
        claim = self.place(pod)
        return claim if isinstance(claim, str) else leased_addresses([claim])


def wiring(*objects, networks="a"):
    claim = World(*objects).place(managed(networks))
    assert not isinstance(claim, str), claim
    return wiring_of(claim)


@pytest.mark.parametrize(
    ("networks", "expected"),
    [
        ("a@x, infra/b,a", [("x", "default/a"), ("net2", "infra/b"), ("net3", "default/a")]),
        (" infra / b @ y ", [("y", "infra/b")]),
        (
            [{"Name": "a", "interfaceRequest": "x", "gateway": []}, {"name": "b", "namespace": "infra"}],
            [("x", "default/a"), ("net2", "infra/b")],
        ),
    ],
)
def test_interfaces_are_named_as_multus_names_them(networks, expected):
    found = wiring(
        node(), definition("a", o.macvlan()), definition("b", o.macvlan(), namespace="infra"), networks=networks
    )
    assert [(attachment.interface, interface.definition.name) for attachment, interface in found] == expected


@pytest.mark.parametrize(
    ("networks", "words"),
    [
        ("a,,a", "is not a list of"),
        ("[{", "is not JSON"),
        ("[]", "now names 0 networks"),
        ([{"name": "a", "ips": "10.1.0.1/24"}], "ips: expected a list"),
        ([{"name": "a", "mac": "x"}], "is not a MAC address"),
        ([{"name": "a", "default-route": ["10.1.0.1"]}] * 2, "one gateway of each IP family"),
        ("a@net2,a", "interface name 'net2' is already used"),
        ("a,absent", "NetworkAttachmentDefinition default/absent does not exist"),
        ("broken", "NetworkAttachmentDefinition default/broken: spec.config: is not JSON"),
    ],
)
@pytest.mark.parametrize("multus", [False, True])
def test_what_multus_would_fail_on_has_a_reason(networks, words, multus):
    broken = definition("broken", {}) | {"spec": {"config": "{"}}
    assert words in World(node(multus=multus), definition("a", o.macvlan()), broken).place(managed(networks))


OWN = {"type": "static", "addresses": [{"address": "10.1.0.1/24"}]}


@pytest.mark.parametrize(
    ("config", "item", "expected"),
    [
        ({"ipam": OWN}, {"ips": ["10.1.0.2/24"]}, [1, 2]),
        (
            {"ipam": OWN, "capabilities": {"ips": True}},
            {"ips": ["10.1.0.2/24"], "cni-args": {"ips": ["10.1.0.3/24"]}},
            [2],
        ),
        ({"ipam": OWN}, {"ips": ["10.1.0.2/24"], "cni-args": {"ips": ["10.1.0.3/24"]}}, [3]),
        ({"ipam": o.whereabouts(NET)}, {"ips": ["10.1.0.1/24"]}, [2, 1]),
        ({}, {"ips": ["10.1.0.1/24"]}, []),
    ],
)
def test_ips_reach_the_ipam_as_they_do_under_multus(config, item, expected):
    world = World(node(), definition("a", o.macvlan() | config))
    assert world.addresses(managed([{"name": "a"} | item])) == [f"10.1.0.{n}/24" for n in expected]


def test_bandwidth_goes_to_the_plugin_that_declares_it():
    chain = {
        "plugins": [{"type": "bridge", "bridge": "br0"}, {"type": "bandwidth", "capabilities": {"bandwidth": True}}]
    }
    rates = {"ingressRate": 8, "ingressBurst": 80}
    ((_, interface),) = wiring(node(multus=True), definition("a", chain), networks=[{"name": "a", "bandwidth": rates}])
    assert rates.items() <= interface.config["plugins"][1].items()


ONLY_MULTUS = [
    ({"type": "sriov", "vlan": 7}, "plugin type 'sriov' is not supported"),
    ({"type": "ovs", "bridge": "br-int"}, "plugin type 'ovs' is not supported"),
    ({"type": "host-device"}, "takes one from a device plugin"),
    ({"type": "host-device", "pciBusID": "0000:01:00.0"}, "pciBusID"),
    (o.macvlan() | {"mode": "passthru"}, "passthru"),
    (o.macvlan() | {"master": "net9", "linkInContainer": True}, "linkInContainer"),
]


@pytest.mark.parametrize(("config", "words"), ONLY_MULTUS)
def test_what_only_multus_makes_is_counted_there_and_refused_by_name_elsewhere(config, words):
    network = definition("a", config | {"ipam": o.whereabouts("10.1.0.0/30", etcd_password="secret")})
    reason = World(node(), network).place(managed("a"))
    assert reason.startswith("the node has no Multus, and Moorline cannot make default/a: ") and words in reason
    world = World(node(), node("n2", multus=True), network)
    first, second = (world.place(managed("a", name)) for name in "pq")
    assert leased_addresses([first, second]) == ["10.1.0.1/30", "10.1.0.2/30"] and b"secret" not in encode(first)
    assert "subnet 10.1.0.0/30 is exhausted" in world.place(managed("a", "r"))


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"type": "bridge", "bridge": "absent", "vlan": 1},
        {"plugins": [o.macvlan(), {"type": "portmap"}]},
        o.macvlan() | {"ipam": {"type": "dhcp"}},
        o.macvlan() | {"ipam": {"type": "host-local", "subnet": NET, "dataDir": "/run/x"}},
        o.macvlan() | {"ipam": {"type": "whereabouts"}},
        o.macvlan() | {"ipam": OWN | {"routes": [{"dst": "0.0.0.0/0", "gw": "10.1.0.1"}]}},
        o.macvlan(parent="mgmt"),
        o.macvlan(parent=None),
        o.vlan(1),
    ],
)
def test_with_multus_the_policy_does_not_apply(config):
    network = definition("a", config) | ({} if config else {"spec": {}})
    assert isinstance(World(node(), network).place(managed("a")), str)
    assert wiring(node(multus=True), network)[0].attachment.by_multus


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (o.macvlan(parent="eth0.300"), "no NIC offers macvlan on eth0.300"),
        (o.macvlan() | {"mtu": 9000}, "the MTU of eth0 is too small"),
        (o.macvlan(parent="dark"), "dark has no carrier"),
        (o.vlan(5), "VLAN 5 on eth0 is taken"),
    ],
)
def test_with_multus_a_pod_still_goes_only_where_its_link_can_be_made(config, words):
    host_nics = {"eth0": HostNic(1500, vlans=(5,)), "dark": HostNic(1500, carrier=False)}
    assert words in World(node(multus=True, host_nics=host_nics), definition("a", config)).place(managed("a"))


def test_no_master_means_the_default_route_and_needs_the_setting():
    network = definition("a", o.macvlan(parent=None))
    assert "mgmt carries the host's address" in World(node(), network).place(managed("a"))
    for links in ((), ("eth0",)):
        assert wiring(node(shares=("macvlan",), links=links), network)[0].attachment.parent == "mgmt"
    assert "no NIC offers" in World(node(shares=("macvlan",)), definition("a", o.vlan(7, parent="mgmt"))).place(
        managed("a")
    )


def test_a_claim_cannot_pass_for_a_definition():
    forged = o.macvlan(parent="mgmt") | {cni.DEFINITION: {"name": "default/a"}}
    world = World(
        node(shares=("macvlan",)), o.template("t", o.network(forged)), o.claim("p-networks", o.network(forged))
    )
    assert "only Moorline's agent sets" in world.place(o.pod("p", "t"))
    by_template = o.pod("p", resourceClaims=[{"name": names.NETWORKS_ENTRY, "resourceClaimTemplateName": "t"}])
    assert "only Moorline's agent sets" in world.place(by_template)
    assert "p-networks is held by another pod" in world.place(managed("a"))


def test_a_subnet_rules_its_part_of_a_range_and_the_rest_is_the_clusters_own():
    subnet = o.subnet("s", "10.1.0.0/30", namespaces=["default"])
    world = World(node(), subnet, definition("a", o.macvlan("10.1.0.0/29")), definition("b", o.macvlan("10.1.0.0/30")))
    assert "for namespace other" in world.place(managed("default/b", namespace="other"))
    given = [world.addresses(managed("a", f"p{n}")) for n in range(6)]
    assert given[:5] == [[f"10.1.0.{n}/29"] for n in (1, 2, 4, 5, 6)] and "is exhausted" in given[5]


def test_host_local_is_served_on_request_where_moorline_attaches():
    ipam = {"type": "host-local", "ranges": [[{"subnet": NET, "rangeStart": "10.1.0.9"}], [{"subnet": "fd00::/64"}]]}
    network = definition("a", o.macvlan() | {"ipam": ipam})
    assert "--serve-host-local" in World(node(), network).place(managed("a"))
    for multus, expected in ((False, ["10.1.0.9/24", "fd00::2/64", "10.1.0.99/24", "fd00::3/64"]), (True, [])):
        world = World(node(multus=multus), network)
        world.state.networks_claims.serve_host_local = True
        asking = managed([{"name": "a", "ips": ["10.1.0.99"]}], "q")
        assert sorted([*world.addresses(managed("a")), *world.addresses(asking)]) == sorted(expected)


def test_an_edit_reaches_new_pods_and_their_signatures_stay_equal():
    world = World(node(), definition("a", o.macvlan(NET)))
    assert world.addresses(managed("a")) == ["10.1.0.1/24"]
    world.state.put(typed(definition("a", o.macvlan("10.2.0.0/24"))))
    assert world.addresses(managed("a", "q")) == ["10.2.0.1/24"]
    assert pod_signature(typed(managed("a"))) == pod_signature(typed(managed("a", "q")))


@pytest.mark.parametrize("order", [1, -1])
def test_what_unmanaged_pods_hold_is_counted_whichever_is_seen_first(order):
    shown = {"name": "default/v", "interface": "net1", "ips": ["10.1.0.1"]}
    fixed = [{"name": "s", "ips": ["10.2.0.7/24"], "mac": "02:00:00:00:00:01"}]
    holders = [running("v", "old", shown), running(fixed, "starting")]
    definitions = [definition("v", o.vlan(7, NET)), definition("s", STATIC), definition("m", o.macvlan(NET))]
    world = World(node(multus=True), [definitions, holders][::order])
    assert "VLAN 7 on eth0 is taken" in world.place(managed("v"))
    assert "address 10.2.0.7 is taken" in world.place(managed([{"name": "s", "ips": ["10.2.0.7/24"]}]))
    assert "MAC address 02:00:00:00:00:01" in world.place(managed([fixed[0] | {"ips": ["10.2.0.8/24"]}]))
    assert world.addresses(managed("m")) == ["10.1.0.2/24"]
    world.state.put(typed(definition("v", o.vlan(8, NET))))
    world.state.put(typed(definition("seven", o.vlan(7))))
    assert "VLAN 7 on eth0 is taken" in world.place(managed("seven", "q"))
    world.state.remove(typed(holders[0]))
    assert world.addresses(managed("seven", "q")) == []


def test_an_annotation_that_nothing_has_acted_on_holds_nothing():
    inert = using("v", "old", nodeName="n1") | {"status": {"phase": "Running"}}
    assert World(node(), definition("v", o.vlan(7)), inert).addresses(managed("v")) == []


def test_a_vlan_that_another_namespaces_definition_names_is_not_picked():
    world = World(
        node(),
        definition("vf", {"type": "sriov", "vlan": 2}, namespace="other"),
        o.template("t", o.network(o.vlan(None))),
    )
    assert wiring_of(world.place(o.pod("p", "t")))[0].attachment.vlan == 3


def test_a_pod_needs_its_definitions_resource():
    network = definition("a", o.macvlan(), annotations={names.RESOURCE_NAME: "example.com/vf"})
    world = World(o.node("n1", extra={"example.com/vf": "1"}), node()[1], network)
    assert "does not request example.com/vf" in world.place(managed("a"))
    assert world.addresses(managed("a", requests={"example.com/vf": "1"})) == []


FIXED = {"type": "static", "addresses": [{"address": "169.254.10.2/24"}]}


@pytest.mark.parametrize("first", ["managed", "starting", "running"])
@pytest.mark.parametrize("fixes", [{"ipam": FIXED}, {"mac": "02:00:00:00:00:07"}], ids=["address", "mac"])
@pytest.mark.parametrize(("uplinked", "expected"), [((), ["n2", None]), (("br0",), [None, None])])
def test_a_fixed_value_on_a_bridge_is_taken_as_far_as_the_bridge_reaches(first, fixes, uplinked, expected):
    nodes = [node(name, multus=True, uplinked=uplinked) for name in ("n1", "n2")]
    world = World(nodes, definition("a", {"type": "bridge", "bridge": "br0"} | fixes))
    shown = {"name": "default/a", "interface": "net1", "ips": ["169.254.10.2"], "mac": "02:00:00:00:00:07"}
    if first == "managed":
        assert lease_of(world.place(managed("a", "first"))).node == "n1"
    else:
        world.state.put(typed(running("a", "first", *[shown] * (first == "running"))))
    outcomes = [world.place(managed("a", name)) for name in ("second", "third")]
    assert [None if isinstance(each, str) else lease_of(each).node for each in outcomes] == expected
    assert "is taken" in outcomes[-1]


@pytest.mark.parametrize("kind", ["dummy", "ptp"])
def test_an_interface_with_no_neighbours_may_repeat_a_fixed_address(kind):
    world = World(node(multus=True), definition("a", {"type": kind, "ipam": FIXED}))
    assert [world.addresses(managed("a", name)) for name in ("one", "two")] == [[], []]


def test_an_address_that_a_managed_pod_got_from_another_ipam_is_taken():
    local = o.macvlan() | {"ipam": {"type": "host-local", "subnet": NET}}
    pooled = o.macvlan({"range": NET, "range_start": "10.1.0.2"})
    world = World(node(multus=True), definition("local", local), definition("pooled", pooled))
    pod = managed("local, pooled", "first")
    resolved = world.state.resolve(typed(pod))
    reservation = reserve(world.state, resolved, evaluate(world.state, resolved).fits[0], 0)
    for write in REGISTRY.pre_bind(reservation):
        pod["metadata"]["annotations"] |= write.annotations if isinstance(write, AnnotatePod) else {}
    shown = [{"name": "default/local", "interface": "net1", "ips": ["10.1.0.3"]}]
    pod["metadata"]["annotations"][names.NETWORK_STATUS] = json.dumps(shown)
    world.state.put(typed(pod | {"spec": pod["spec"] | {"nodeName": "n1"}}))
    assert pod["metadata"]["annotations"][names.OWN_IPAM] == "net1"
    assert world.addresses(managed("pooled", "second")) == ["10.1.0.4/24"]


@pytest.mark.parametrize(
    ("config", "networks", "words"),
    [
        (o.macvlan(NET), "a@abcdefghijklmnopq", "is not an interface name"),
        ({"plugins": []}, "a", "names no plugin `type`"),
        (STATIC, [{"name": "a", "ips": ["10.1.0.5"]}], "needs a prefix length with the address 10.1.0.5"),
    ],
)
def test_a_pod_whose_sandbox_could_never_be_made_is_not_bound(config, networks, words):
    assert words in World(node(multus=True), definition("a", config)).place(managed(networks))
