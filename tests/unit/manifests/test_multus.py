import json

import pytest
import yaml

from moorline_cli.commands.check.run import findings_in
from moorline_cli.commands.plan.run import planned
from moorline_manifests.findings import InputError
from moorline_manifests.reader import read_texts
from moorline_model import kinds, names
from tests.support import objects as o
from tests.support.commands import run
from tests.support.multus import definition, pool, using
from tests.support.planning import addresses, codes, one, plan, read, with_shared_subnet_names
from tests.support.programs import ROOT

NET = "10.1.0.0/24"


WORLD = [o.host("n1"), definition("a", o.macvlan(NET)), definition("b", o.vlan(7, "fd00::/64"), namespace="infra")]


@pytest.mark.parametrize(
    ("networks", "interfaces"),
    [
        ("a, a", ["net1", "net2"]),
        ("a@storage,infra/b", ["storage", "net2"]),
        ([{"name": "a"}, {"name": "b", "namespace": "infra", "interface": "n3"}], ["net1", "n3"]),
        ([{"name": "b", "namespace": "infra"}, {"name": "a"}], ["net1", "net2"]),
    ],
)
def test_both_spellings_of_the_annotation(networks, interfaces):
    report = one(using(networks), WORLD)
    assert [each.interface for each in report.attachments] == interfaces and len(set(addresses(report))) == 2


def test_windows_of_one_cidr_declare_no_more_than_they_use():
    low, high = ({"range": NET, "range_start": f"10.1.0.{n}", "range_end": f"10.1.0.{n + 1}"} for n in (1, 200))
    world = [o.host("n1"), definition("low", o.macvlan(low, gateway="10.1.0.1")), definition("high", o.macvlan(high))]
    reports = plan(world, using("low"), using("low", "q"), using("high", "r"))
    assert [addresses(report) for report in reports] == [["10.1.0.2/24"], [], ["10.1.0.200/24"]]
    assert [item.value.usable().size for item in read(world).of(kinds.SUBNET)] == [1, 2]


def test_what_is_not_carried_over_is_listed():
    noisy = definition("a", o.macvlan(NET, log_file="/x"), annotations={"k8s.v1.cni.cncf.io/nodeSelector": "a=b"})
    asked = [
        {
            "name": "a",
            "mac": "02:00:00:00:00:01",
            "ips": ["192.0.2.1/24"],
            "bandwidth": {},
            "default-route": ["10.1.0.1"],
        }
    ]
    manifests = read(o.host("n1"), noisy, using(asked))
    assert [notice.split(": ", 1)[1] for notice in manifests.notices] == [
        "not carried over: annotation k8s.v1.cni.cncf.io/nodeSelector, ipam.log_file",
        "Pod p: metadata.annotations.k8s.v1.cni.cncf.io/networks: no plugin of default/a reads bandwidth, under "
        "Multus either",
    ]
    assert "02:00:00:00:00:01" in json.dumps(manifests.plain) and "log_file" not in json.dumps(manifests.plain)
    assert addresses(planned(manifests)[0]) == ["10.1.0.2/24", "192.0.2.1/24"]  # the first is the route's gateway


def test_a_definition_that_is_not_in_the_files():
    assert codes(one(WORLD, using("absent"))) == {"claim-missing"}


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (using("absent@x"), "needs its NetworkAttachmentDefinition"),
        (using("a b"), "is not a list of"),
        (using("[{"), "is not JSON"),
        (definition("c", o.macvlan("10.1.0.0/33")), "spec.config.ipam.ipRanges[0].range: "),
        (definition("c", {}) | {"spec": {"config": '{"a":' + "[" * 3000 + "]" * 3000 + "}"}}, "spec.config: is n"),
        (pool("x", NET, 256), "spec.allocations.256: not an offset"),
    ],
)
def test_errors(broken, message):
    with pytest.raises(InputError, match=r"^test\.yaml:\d+: ") as caught:
        read(WORLD, broken)
    assert message in str(caught.value)


def test_a_pools_addresses_are_taken_in_its_own_network_only():
    red = definition("red", o.macvlan(NET, network_name="red"))
    pools = [pool("10.1.0.0-24", NET, 1, 3), pool("red-worker-1-10.1.0.0-26", "10.1.0.0/26", 1, 2, 3, 4)]
    assert addresses(one(WORLD, red, pools, using("a,a,red"))) == ["10.1.0.2/24", "10.1.0.4/24", "10.1.0.5/24"]


def test_a_pool_declares_no_subnet():
    wanted = [o.template("t", o.network(o.macvlan(NET))), o.pod("p", "t")]
    assert codes(one(o.host("n1"), pool("10.1.0.0-24", NET, 1), wanted)) == {"subnet-undeclared"}


@pytest.mark.parametrize("example", ["multus.yaml", "proposed-syntax.yaml", "vlan-pod.yaml"])
def test_a_converted_example_places_as_the_original_does(example):
    texts = [(name, (ROOT / "examples" / name).read_text()) for name in ("fleet.yaml", example)]
    converted = with_shared_subnet_names(run("convert", "-f", ROOT / "examples" / example).out)
    reports = planned(read_texts(texts))
    assert reports and all(report.node for report in reports)
    assert planned(read_texts([texts[0], ("converted", converted)])) == reports
    assert not {"NetworkAttachmentDefinition", "IPPool"} & {each["kind"] for each in yaml.safe_load_all(converted)}
    assert names.MULTUS_NETWORKS not in converted and "v1beta1" not in converted


def test_a_declared_subnet_has_the_say_over_a_definitions_range_but_not_over_its_gateway():
    narrow = [definition("a", o.macvlan("10.1.0.0/25", gateway="10.1.0.16")), definition("b", o.macvlan("10.1.0.0/25"))]
    world = [o.host("n1"), narrow, o.subnet("net", NET, exclude=["10.1.0.0/28"], namespaces=["default"])]
    assert addresses(one(world, using("b"))) == ["10.1.0.17/25"]
    assert codes(one(world, using("default/b", namespace="other"))) == {"subnet-unreachable"}


def test_what_cannot_be_known_from_the_files_gets_a_notice():
    bare = o.make("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "on-disk")
    skipped, uncounted = read(bare, using("on-disk", nodeName="n1")).notices
    assert "in a file on each node" in skipped and "only the addresses and MACs that they show" in uncounted


def written(ipam, plugin='"type": "macvlan", "master": "eth0"'):
    return definition("c", {}) | {"spec": {"config": f'{{{plugin}, "ipam": {{{ipam}}}}}'}}


RANGE = '"type": "whereabouts", "range": "10.2.0.0/24"'
STATIC = '"type": "static", "addresses": [{"address": "10.2.0.7/24"'


@pytest.mark.parametrize(
    ("network", "address", "notice"),
    [
        (written(f'{RANGE}, "subnet": "10.3.0.0/24"'), 1, "whereabouts ignores this key; did you mean 'range'?"),
        (written(f'{RANGE}, "gateway": "10.2.0.2", "gateway": "10.2.0.1"'), 2, "'gateway' is repeated"),
        (written(f'{RANGE}, "Range_Start": "10.2.0.9", "exclude": null'), 9, "read as 'range_start'"),
        (written(f'{RANGE}, "range_start": "10.9.0.9"'), 1, "10.9.0.9 is outside 10.2.0.0/24"),
        (written(f'{RANGE}, "range_start": "10.2.0.9", "range_end": "10.2.0.3"'), 9, "below the start"),
        (written(f'{RANGE}, "routes": [{{"dst": "0.0.0.0/0", "via": "x"}}], "dns": {{"a": 1}}'), 1, "routes[0].via"),
        (
            written('"type": "whereabouts", "ipRanges": [{"range": "10.2.0.0/24", "gateway": "10.2.0.1"}]'),
            2,
            "withholds",
        ),
        (
            written('"type": "whereabouts", "range_end": "x", "ipRanges": [{"range": "10.2.0.0/24"}]'),
            1,
            "without a `range`",
        ),
        (written(f'{STATIC}, "note": 1}}], "gateway": "10.2.0.1"'), 7, "the static IPAM ignores this key"),
        (written(RANGE, '"Type": "macvlan", "Master": "eth0", "masters": "eth9"'), 1, "the macvlan plugin ignores"),
    ],
)
def test_a_definition_is_read_as_its_plugins_read_it(network, address, notice):
    manifests = read(o.host("n1"), network, using("c"))
    assert addresses(planned(manifests)[0]) == [f"10.2.0.{address}/24"]
    assert any(notice in each for each in manifests.notices), manifests.notices


@pytest.mark.parametrize("use", ["c", "c@data"])
@pytest.mark.parametrize(
    "network",
    [
        written('"type": "whereabouts", "subnet": "10.2.0.0/24"'),
        written(RANGE, '"type": "vlan", "vlan_id": 7'),
        written(RANGE, '"type": "vlan", "vlanId": 0'),
        written('"range": "10.2.0.0/24"'),
    ],
    ids=["range", "vlanId", "id 0", "type"],
)
def test_a_definition_that_gives_no_network_fails_only_its_own_pods(network, use):
    manifests = read(WORLD, network, using(use), using("a", "other"))
    assert [report.state for report in planned(manifests)] == ["invalid", "placed"]
    assert "pods cannot use this network" in manifests.notices[0]


def test_an_ipam_without_a_type_gives_no_address_and_an_odd_interface_name_fails_only_its_pod():
    plain, odd = plan(WORLD, written('"note": 1'), using("c"), using("a@n3~a", "odd"))
    assert (plain.state, addresses(plain), odd.state) == ("placed", [], "invalid")


def test_the_annotation_is_read_as_multus_reads_it():
    report = one(WORLD, using('[{"Name": "a", "interfaceRequest": "x", "interfaceRequest": "n3"}]'))
    assert [each.interface for each in report.attachments] == ["n3"]


def test_a_claim_is_still_held_to_its_keys():
    with pytest.raises(InputError, match="not a whereabouts key; did you mean 'range'"):
        read(o.template("t", o.network(o.macvlan(NET, rnge="x"))))


def test_generate_name_gives_each_object_a_name_and_is_passed_through():
    job, pod = o.workload("Job", "x"), o.pod("x")
    job["metadata"], pod["metadata"] = {"generateName": "job-"}, {"generateName": "pod-"}
    manifests = read(o.node("n1"), job, pod, pod)
    given = [report.name for report in planned(manifests) if report.node]
    assert [name[:4] for name in given] == ["job-", "pod-", "pod-"] and len(set(given)) == 3
    assert [each["metadata"] for each in manifests.plain[1:]] == [job["metadata"], pod["metadata"], pod["metadata"]]


def findings(*objects):
    return findings_in([("f", o.as_yaml(*objects))])


@pytest.mark.parametrize("value", ["text", ["a"], [], 7, True])
@pytest.mark.parametrize("field", ["args", "args.cni", "plugins[1].args.cni"])
def test_args_that_are_not_a_mapping(field, value):
    config = {
        "args": o.macvlan(NET) | {"args": value},
        "args.cni": o.macvlan(NET) | {"args": {"cni": value}},
        "plugins[1].args.cni": {"plugins": [o.macvlan(NET), {"type": "tuning", "args": {"cni": value}}]},
    }[field]
    problem = f"expected a mapping, got {value!r}"
    fault, error = findings(definition("a", config), using([{"name": "a", "cni-args": {"k": "v"}}]))
    assert (fault.severity, fault.field, fault.message) == ("error", f"spec.config.{field}", problem)
    assert (error.severity, error.object) == ("error", "Pod p")
    assert error.message == f"cannot add cni-args to the config of default/a: {field}: {problem}"


def test_a_pod_s_cni_args_join_the_definition_s():
    config = o.macvlan(NET) | {"args": {"cni": {"a": "1", "b": "1"}, "other": "kept"}}
    manifests = read(definition("a", config), using([{"name": "a", "cni-args": {"b": "2"}}]))
    assert '"args": {"cni": {"a": "1", "b": "2"}, "other": "kept"}' in json.dumps(manifests.plain)


def test_addresses_that_are_not_a_list():
    config = o.macvlan(NET, addresses=7) | {"type": "sriov"}
    found = findings(definition("a", config), using([{"name": "a", "ips": ["192.0.2.1/24"]}]))
    errors = [finding.message for finding in found if finding.severity == "error"]
    assert "cannot add ips to the config of default/a: ipam.addresses: expected a list, got 7" in errors
