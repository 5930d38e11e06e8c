"""Cases and manifests that are kept beside the checkout, because other people wrote them or recorded their answers."""

import json

import pytest

from moorline_cli.commands.plan.run import planned
from moorline_manifests.reader import read, read_texts
from tests.support import objects as o
from tests.support.commands import run
from tests.support.fleet import moorline
from tests.support.planning import addresses, with_shared_subnet_names
from tests.support.programs import ROOT

SHARED = ROOT.parent / "shared"
if not (SHARED / "conformance").is_dir():
    pytest.skip("the folder ../shared, with the conformance cases, is absent", allow_module_level=True)
EXPECTED = json.loads((SHARED / "conformance/expected.json").read_text())


def plan_public(name, *objects):
    return planned(read_texts([(name, (SHARED / "public" / name).read_text()), ("rest", o.as_yaml(*objects))]))


@pytest.mark.parametrize("case", EXPECTED)
def test_feasible_nodes_match_kube_scheduler(case):
    (report,) = planned(read([str(SHARED / f"conformance/cases/{case}.yaml")]), feasible=True)
    assert list(report.feasible_nodes) == [f"default/{node}" for node in EXPECTED[case]]


def test_the_proposal_passes_check():
    assert run("check", "-f", SHARED / "sources/network-claims.yaml")[:2] == (0, "No problems found.\n")


def test_the_proposal_unedited():
    result = moorline("plan", "-o", "json", "-f", SHARED / "sources/network-claims.yaml")
    assert result.returncode == 0 and "skipping the title line" in result.stderr
    printed = json.loads(result.stdout)
    (pod,) = printed["pods"]
    leased = ["10.10.1.1/24", "10.10.1.2/24", "10.10.2.1/24"]
    expected = {
        "namespace": "default",
        "name": "demo-a",
        "state": "placed",
        "cluster": "default",
        "node": "kind-worker",
    }
    expected |= {"reason": None, "moreNodesHelp": None, "shortages": []}
    expected |= {"attachments": [{"interface": "net1", "parent": "eth0", "vlan": 300, "addresses": leased}]}
    assert expected.items() <= pod.items() and printed["scaleUps"] == []
    link = {"claim": "vlan-eth0-300-attachment", "driver": "cni.dra.networking.x-k8s.io", "device": "eth0-vlan-300"}
    assert link.items() <= pod["devices"][0].items()


def test_cni_dra_drivers_macvlan_claim():
    (report,) = plan_public(
        "cni-dra-driver-macvlan-claim.yaml", o.host("n1"), o.pod("p", claims=["macvlan-eth0-attachment"])
    )
    assert (report.attachments[0].interface, report.attachments[0].parent, addresses(report)) == ("net1", "eth0", [])


def test_dranets_class_and_its_gpus_and_nics_under_one_root():
    root = "resource.kubernetes.io/pcieRoot"
    cards = [o.device(f"gpu{n}", {"index": n, root: at}) for n, at in enumerate("abbb")]
    links = [o.device(f"nic{n}", {"rdma": n != 2, root: at}) for n, at in enumerate("aabbb")]
    world = [o.devices("n1", *cards, driver="gpu.nvidia.com"), o.devices("n1", *links, driver="dra.net")]
    classes = [o.device_class("gpu.nvidia.com", "gpu.nvidia.com"), o.device_class("dranet", "dra.net")]
    first, second = plan_public("dranet-gpu-nic-aligned.yaml", world, classes, o.pods(2, "2-gpu-nic-aligned"))
    assert [each.device for each in first.devices] == ["gpu1", "gpu2", "nic3", "nic4"] and second.state == "pending"
    wanted = [o.template("t", {"requests": [o.want(of="dra.net")]}), o.pod("p", "t")]
    assert plan_public("dranet-deviceclass.yaml", world, wanted)[0].devices[0].device == "nic0"


@pytest.mark.parametrize(("bandwidth", "states"), [("15G", ["placed", "placed"]), ("14G", ["placed", "pending"])])
def test_two_pods_share_a_nics_bandwidth(bandwidth, states):
    capacity = {f"{way}Bandwidth": {"value": bandwidth} for way in ("ingress", "egress")}
    link = o.devices("n1", o.device("nic", allowMultipleAllocations=True, capacity=capacity), driver="net.example.com")
    reports = plan_public(
        "example-net-consumable-capacity.yaml", link, o.device_class("net.example.com", "net.example.com")
    )
    assert [report.state for report in reports] == states


def test_prioritized_alternatives():
    cards = [o.device(f"d{n}", {"model": "LATEST-GPU-MODEL"}, capacity={"memory": {"value": "80Gi"}}) for n in range(2)]
    reports = plan_public("example-prioritized-alternatives.yaml", o.devices("n1", *cards), o.device_class(o.GPU))
    assert [(r.devices[0].request, r.devices[0].device) for r in reports] == [
        ("gpu/older-gpu", "d0"),
        ("gpu/latest-gpu", "d1"),
    ]


def test_meridios_network_attachment_definition_converts_and_places():
    pod = o.pod("p", annotations={"k8s.v1.cni.cncf.io/networks": "bridge-nad"})
    result = moorline("convert", "-f", SHARED / "public/meridio-dualstack-nad.yaml", "-f", "-", text=o.as_yaml(pod))
    assert (
        result.returncode == 0
        and "not carried over: ipam.log_file" in result.stderr
        and "kind: Attractor" in result.stdout
    )
    (converted,) = planned(
        read_texts([("converted", with_shared_subnet_names(result.stdout)), ("nodes", o.as_yaml(o.host("n1")))])
    )
    assert (
        addresses(converted) == ["169.254.100.1/24", "100:100::1/64"]
        and converted.attachments[0].parent == "br-meridio"
    )
    assert plan_public("meridio-dualstack-nad.yaml", o.host("n1"), pod) == [converted]


def test_the_public_machine_deployments_are_read_or_say_what_they_lack():
    (kubemark,) = read([str(SHARED / "public/kubemark-machine-deployment.yaml")]).scaling.groups("default")
    assert "cpu and memory are not known: add the annotation capacity.cluster-autoscaler" in kubemark.reason
    fragment = SHARED / "public/autoscaler-readme-machinedeployment.yaml"
    assert "metadata.name: is required" in moorline("plan", "-f", fragment).stderr
    (named,) = read_texts([("f", fragment.read_text().replace("metadata:", "metadata:\n  name: g"))]).scaling.groups(
        "default"
    )
    assert list(map(str, named.taints)) == ["dedicated=gpu-override:NoSchedule", "node-setup=true:NoSchedule"]
    assert (named.capacity["cpu"].units, named.capacity["memory"].units, named.maximum) == (16, 128 * 10**9, 5)
