"""Parents, VLAN ids and addresses."""

import pytest

from moorline_model import names
from tests.support import objects as o
from tests.support.planning import addresses, codes, fits, one, plan

NET, OTHER = "10.1.0.0/24", "10.2.0.0/24"
OURS, SUBNETS = f'device.attributes["{names.DRIVER}"]', f'device.attributes["{names.WHEREABOUTS_DOMAIN}"]'


def asking(*configs, count=1, name="net", selectors=(), **settings):
    return [o.template(name, o.network(*configs, selectors=selectors)), o.pods(count, name, prefix=name, **settings)]


def test_a_vlan_id_is_given_once_for_each_nic():
    reports = plan(o.host("n1"), o.host("n2"), asking(o.vlan(300), count=3), asking(o.vlan(301), name="other"))
    assert [report.node for report in reports] == ["n1", "n2", None, "n1"]
    assert reports[0].devices[0].device == "eth0-vlan-300"
    assert reports[2].reason == "VLAN 300 on eth0 is taken (2 nodes: needs 1, 0 free). More nodes would help."


def test_a_vlan_with_no_parent_named_uses_each_nic():
    reports = plan(o.node("n1"), o.nics("n1", "eth0", "eth1"), asking(o.vlan(7, parent=None), count=3))
    assert [report.attachments[0].parent for report in reports[:2]] == ["eth0", "eth1"]
    assert codes(reports[2]) == {"vlan-taken"}


def test_any_free_vlan_id_that_a_selector_accepts():
    wanted = asking(o.vlan(None), count=3, selectors=[f"{OURS}.vlanId > 100"])
    reports = plan(o.node("n1"), o.nics("n1", vlans=[5, 101, 900]), wanted)
    assert [report.attachments[0].vlan for report in reports[:2]] == [101, 900]
    assert codes(reports[2]) == {"vlan-taken"}


def test_vlan_ids_published_as_devices_of_their_own():
    listed = [o.device(f"eth0-vlan-{n}", {"kind": "vlan", "name": "eth0", "vlanId": n}) for n in (10, 11)]
    published = o.devices("n1", *listed, driver=names.DRIVER)
    reports = plan(published, asking(o.vlan(11), count=2), asking(o.vlan(12), name="absent"))
    assert [(report.node, codes(report)) for report in reports] == [
        ("n1", set()),
        (None, {"vlan-taken"}),
        (None, {"no-parent"}),
    ]


@pytest.mark.parametrize("config", [o.vlan(300, parent="eth9"), o.vlan(4000), o.macvlan(), {"type": "bridge"}])
def test_no_parent(config):
    report = one(o.node("n1"), o.node("bare"), o.nics("n1", plugins=["vlan"], vlans=range(1, 1000)), asking(config))
    assert [(each.code, each.nodes) for each in report.shortages] == [("no-parent", 2)] and report.more_nodes_help


def test_macvlans_and_bridges_share_a_parent_and_host_device_takes_it_whole():
    whole = asking({"type": "host-device", "device": "eth0"}, name="whole")
    shared = [asking(o.macvlan(), count=2), asking({"type": "bridge", "bridge": "br7", "vlan": 7}, count=2, name="br")]
    reports = plan(o.host("n1"), shared, whole)
    assert [report.node for report in reports] == ["n1"] * 4 + [None] and codes(reports[-1]) == {"parent-taken"}
    assert (reports[2].attachments[0].parent, reports[2].attachments[0].vlan) == ("br7", None)
    assert codes(one(o.host("n1"), whole, asking(o.vlan(3)))) == {"parent-taken"}


def test_a_nic_carries_macvlans_or_ipvlans_of_one_mode():
    def ipvlan(name, **more):
        return asking({"type": "ipvlan", **more}, name=name)

    links = o.nics("n1", "eth0", "eth1", plugins=["macvlan", "ipvlan", "vlan"])
    reports = plan(
        links,
        asking(o.macvlan()),
        ipvlan("a"),
        ipvlan("b", mode="l2"),
        asking(o.vlan(5), name="v"),
        ipvlan("c", mode="l3"),
    )
    assert [report.attachments[0].parent for report in reports[:4]] == ["eth0", "eth1", "eth1", "eth0"]
    assert codes(reports[4]) == {"parent-taken"}


def test_a_pod_that_cannot_have_everything_holds_nothing():
    tight = o.subnet("tight", OTHER, rangeEnd="10.2.0.1")
    greedy, modest = (
        asking(o.vlan(300, NET, OTHER, OTHER), requests={"cpu": 8}),
        asking(o.vlan(300, NET, OTHER), name="m", requests={"cpu": 8}),
    )
    failed, placed = plan(o.host("n1"), o.subnet("net", NET), tight, greedy, modest)
    assert [(s.code, s.nodes, s.needed, s.free) for s in failed.shortages] == [("subnet-exhausted", 1, 2, 1)]
    assert failed.more_nodes_help is False and not failed.devices
    assert addresses(placed) == ["10.1.0.1/24", "10.2.0.1/24"]


def test_a_full_subnet_is_named_even_where_cpu_is_short_too():
    report = one(
        o.host("n1", cpu=1),
        o.subnet("net", NET, rangeEnd="10.1.0.1"),
        asking(o.macvlan(NET), count=2, requests={"cpu": 1}),
    )
    assert codes(report) == {"subnet-exhausted", "insufficient-cpu"} and report.more_nodes_help is False


def test_a_range_that_no_subnet_declares():
    report = one(o.host("n1"), o.subnet("net", NET, network="red"), asking(o.macvlan(NET)))
    assert codes(report) == {"subnet-undeclared"} and NET in report.reason and report.more_nodes_help is False


def test_one_subnet_serves_all_clusters_without_duplicates():
    reports = plan(o.host("n1", "a"), o.host("n1", "b"), o.subnet("net", NET), asking(o.vlan(5, NET), count=2))
    assert [(report.cluster, *addresses(report)) for report in reports] == [("a", "10.1.0.1/24"), ("b", "10.1.0.2/24")]


def test_overlapping_subnets_share_their_addresses_and_gateways_and_other_networks_do_not():
    subnets = [
        o.subnet("wide", NET),
        o.subnet("narrow", "10.1.0.0/28", gateway="10.1.0.1"),
        o.subnet("red", NET, network="red"),
    ]
    wanted = [
        asking(o.macvlan(NET)),
        asking(o.macvlan("10.1.0.0/28"), name="b"),
        asking(o.macvlan(NET, network_name="red"), name="c"),
    ]
    assert [addresses(r) for r in plan(o.host("n1"), subnets, wanted)] == [
        ["10.1.0.2/24"],
        ["10.1.0.3/28"],
        ["10.1.0.1/24"],
    ]


def test_a_narrow_range_is_served_before_a_wide_one_of_the_same_pod():
    narrow = {"range": NET, "range_end": "10.1.0.1"}
    assert addresses(one(o.host("n1"), o.subnet("net", NET), asking(o.macvlan(NET, narrow)))) == [
        "10.1.0.2/24",
        "10.1.0.1/24",
    ]


def test_the_racks_subnet_follows_the_node():
    hosts = [o.host(f"n-{rack}", labels={"rack": rack}) for rack in "abc"]
    subnets = [o.subnet(r, cidr, {"role": "rack"}, nodeSelector={"rack": r}) for r, cidr in (("a", NET), ("b", OTHER))]
    chosen = asking(
        o.vlan(9, type="whereabouts"),
        count=3,
        selectors=['device.attributes["labels.moorline.dev"].?role == optional.of("rack")'],
    )
    for wanted in (chosen, asking(o.vlan(9, "10.0.0.0/8"), count=3)):
        reports = plan(hosts, subnets, o.subnet("unrelated", "172.16.0.0/24"), wanted)
        assert [(r.node, *addresses(r)) for r in reports[:2]] == [("n-a", "10.1.0.1/24"), ("n-b", "10.2.0.1/24")]
        assert codes(reports[2]) == {"vlan-taken", "subnet-unreachable"} and reports[2].more_nodes_help


@pytest.mark.parametrize("reach", [{"clusters": ["elsewhere"]}, {"namespaces": ["cnf"]}])
def test_a_subnet_out_of_reach(reach):
    report = one(o.host("n1"), o.subnet("net", NET, **reach), asking(o.macvlan(NET)))
    assert codes(report) == {"subnet-unreachable"} and report.more_nodes_help is False


@pytest.mark.parametrize("fixed", ["10.1.0.1/24", "192.0.2.9/24"])
def test_a_fixed_address_follows_the_dynamic_ones_and_is_given_once(fixed):
    listed = [{"address": fixed}]
    static = asking(o.macvlan() | {"ipam": {"type": "static", "addresses": listed}}, name="static")
    reports = plan(o.host("n1"), o.subnet("net", NET), asking(o.macvlan(NET, addresses=listed), count=2), static)
    assert addresses(reports[0])[1] == fixed != addresses(reports[0])[0]
    assert codes(reports[1]) == codes(reports[2]) == {"address-taken"}


def test_ranges_of_one_pod_swap_addresses_to_fit():
    low, high = "10.1.0.1-10.1.0.2/24", "10.1.0.2-10.1.0.3/24"
    report = one(o.host("n1"), o.subnet("net", NET), asking(o.macvlan(low, high, low)))
    assert (sorted(addresses(report)[::2]), addresses(report)[1]) == (["10.1.0.1/24", "10.1.0.2/24"], "10.1.0.3/24")


def test_a_full_subnet_is_not_also_called_out_of_reach():
    rack = o.subnet("net", NET, rangeEnd="10.1.0.1", nodeSelector={"rack": "a"})
    assert codes(one(o.host("n1", labels={"rack": "a"}), rack, asking(o.macvlan(NET, NET)))) == {"subnet-exhausted"}


def test_bandwidth_is_counted_for_each_nic_across_plugin_types():
    def needing(config, rate, name):
        devices = o.network(config)
        devices["requests"][0]["exactly"]["capacity"] = {"requests": {"bandwidth": rate}}
        return [o.template(name, devices), o.pod(name, name)]

    link = o.devices("n1", o.device("eth0", capacity={"bandwidth": {"value": "10G"}}), driver=names.DRIVER)
    wanted = [needing(o.vlan(5), "6G", "a"), needing(o.macvlan(), "3G", "b"), needing(o.vlan(6), "2G", "c")]
    reports = plan(link, wanted, needing(o.macvlan(), "11G", "d"), asking(o.macvlan()))
    assert [report.node for report in reports] == ["n1", "n1", None, None, "n1"] and codes(reports[3]) == {"no-parent"}
    assert [(s.code, s.needed, s.free) for s in reports[2].shortages] == [("insufficient-bandwidth", 2 * 10**9, 10**9)]


def test_a_bridge_must_be_one_that_the_node_allows():
    link = o.devices("n1", o.device("eth0", {"bridges": "br-*,lan"}), driver=names.DRIVER)
    assert [fits(link, asking({"type": "bridge", "bridge": name})) for name in ("br-7", "cni0")] == [["n1"], []]


def test_claims_of_one_name_in_two_clusters_both_count():
    def held(cluster, vlan):
        result = {"request": "net1", "driver": names.DRIVER, "pool": f"{cluster}1/nics", "device": f"eth0-vlan-{vlan}"}
        claim = o.claim("db", o.network(o.vlan(vlan)), status={"allocation": {"devices": {"results": [result]}}})
        return claim | {"metadata": {"name": "db", "labels": o.in_cluster(cluster)}}

    assert fits(o.host("a1", "a"), o.host("b1", "b"), held("a", 3), held("b", 4), asking(o.vlan(3))) == ["b1"]


def test_another_ipam_is_left_to_the_plugin():
    report = one(o.host("n1"), asking(o.macvlan() | {"ipam": {"type": "host-local", "subnet": NET}}))
    assert report.node == "n1" and addresses(report) == []


def test_a_network_is_the_fallback_for_another():
    devices = {"requests": [o.first_of("net", o.net_want("v"), o.net_want("m"))]}
    devices["config"] = [o.cni("net/v", o.vlan(5, NET)), o.cni("net/m", o.macvlan(OTHER))]
    subnets = [o.subnet("a", NET, rangeEnd="10.1.0.1"), o.subnet("b", OTHER)]
    reports = plan(o.host("n1"), o.host("n2"), subnets, o.template("net", devices), o.pods(2, "net"))
    assert [(r.devices[0].request, *addresses(r)) for r in reports] == [
        ("net/v", "10.1.0.1/24"),
        ("net/m", "10.2.0.1/24"),
    ]


def test_a_gpu_and_an_interface_are_matched_on_one_attribute():
    root = "resource.kubernetes.io/pcieRoot"
    links = o.devices("n1", *(o.device(f"eth{n}", {root: f"pci{n}"}) for n in (0, 1)), driver=names.DRIVER)
    devices = o.network(o.vlan(5, parent=None))
    devices |= {"requests": [*devices["requests"], o.want("gpu")], "constraints": [{"matchAttribute": root}]}
    report = one(
        links,
        o.devices("n1", o.device("d0", {root: "pci1"})),
        o.device_class(),
        o.template("t", devices),
        o.pod("p", "t"),
    )
    assert [each.device for each in report.devices] == ["eth1-vlan-5", "d0"]


def with_subnet_request(config, cidr, ips, **more):
    devices = o.network(config) | more
    devices["requests"].append(o.net_want("ips", f'{SUBNETS}.subnet == "{cidr}"', capacity={"requests": {"ips": ips}}))
    return [o.template("net", devices), o.pod("p", "net")]


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        (
            asking(o.vlan(300), selectors=[f"{OURS}.vlanId == 301"]),
            "contradicts its CNI config, which is for VLAN 300 on eth0",
        ),
        (asking(o.macvlan(), selectors=[f'{OURS}.name == "eth1"']), "contradicts its CNI config"),
        (asking(o.macvlan(NET), selectors=[f'{SUBNETS}.subnet == "{OTHER}"']), "contradicts its CNI config"),
        (with_subnet_request(o.macvlan(NET), NET, 2), "does not take 2 address"),
        (with_subnet_request(o.macvlan(NET, NET), NET, 1), "takes more addresses"),
        (with_subnet_request(o.macvlan(NET), OTHER, 1), "contradicts the CNI config"),
        (
            with_subnet_request(o.macvlan(NET), NET, 1, constraints=[{"matchAttribute": "a/b"}]),
            "constraint on a subnet",
        ),
        (asking({"type": "sriov"}), "plugin type 'sriov' is not supported"),
        (asking(o.vlan(3) | {"linkInContainer": True}), "linkInContainer: is not supported"),
        (asking(o.macvlan(), hostNetwork=True), "hostNetwork"),
        (asking(o.macvlan(), selectors=[f"{OURS}.nmae == 'eth0'"]), "did you mean 'name'"),
        ([o.template("t", {"requests": [o.net_want("r")]}), o.pod("p", "t")], "needs one CNI config"),
        (
            [asking(o.macvlan(), count=0), asking(o.vlan(4), count=0, name="b"), o.pod("p", "net", "b")],
            "'net1' is already used",
        ),
    ],
)
def test_invalid_claims_say_what_is_wrong(wanted, words):
    report = one(o.host("n1"), o.subnet("a", NET), o.subnet("b", OTHER), wanted)
    assert report.state == "invalid" and words in report.reason


def test_a_claim_with_an_interface_serves_one_pod_in_the_whole_fleet():
    hosts = [o.host("n1", "a"), o.host("n2", "b")]
    assert codes(one(hosts, o.claim("net", o.network(o.macvlan())), o.pods(2, claims=["net"]))) == {
        "claim-in-use",
        "claim-elsewhere",
    }


def test_an_allocation_in_the_files_counts():
    result = {"request": "net1", "driver": names.DRIVER, "pool": "n1/nics", "device": "eth0-vlan-300"}
    taken = o.claim("taken", o.network(o.vlan(300)), status={"allocation": {"devices": {"results": [result]}}})
    assert fits(o.host("n1"), o.host("n2"), taken, asking(o.vlan(300))) == ["n2"]


@pytest.mark.parametrize(("device", "free"), [("eth0", []), ("eth0-vlan-300", [301]), ("eth1", [300, 301])])
def test_a_taint_rule_names_a_nic_or_one_vlan_on_it(device, free):
    templates = [o.template(f"v{vlan}", o.network(o.vlan(vlan))) for vlan in (300, 301)]
    reports = plan(o.host("n1"), o.taint_rule(device=device), templates, o.pod("a", "v300"), o.pod("b", "v301"))
    assert [each.vlan for report in reports for each in report.attachments] == free
    assert [each.code for report in reports for each in report.shortages] == ["device-taint"] * (2 - len(free))


def test_a_taint_rule_with_a_cluster_label_holds_there_alone():
    rule = o.taint_rule(device="eth0")
    rule["metadata"]["labels"] = {"moorline.dev/cluster": "a"}
    assert fits(o.host("a1", "a"), o.host("b1", "b"), rule, asking(o.vlan(300))) == ["b1"]
