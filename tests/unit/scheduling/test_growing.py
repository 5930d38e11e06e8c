"""Scale-ups, as `plan` works them out."""

import json

import pytest

from moorline_cli.commands.plan.run import planned_with_growth
from moorline_model import names
from moorline_model.node_groups.templates import CAPACITY, MAX_SIZE, MIN_SIZE, PRIORITY, UnusableGroup
from tests.support import objects as o
from tests.support.commands import run
from tests.support.planning import read
from tests.support.programs import ROOT

NET = "10.1.0.0/24"
GPUS = {"dra-driver": o.GPU, "gpu-count": "2"}
NEEDS_GPU = [o.device_class(), o.template("gpu", {"requests": [o.want()]})]
ETH0 = o.make(
    names.API_VERSION, "DeviceTemplate", "g", spec={"interfaces": [{"name": "eth0", "capabilities": ["vlan"]}]}
)


def group(name="g", settings=None, cluster=None, kind="MachineDeployment", **spec):
    given = {"cpu": "8", "memory": "32Gi", MAX_SIZE: "10"} | (settings or {})
    annotations = {key if "/" in key else CAPACITY + key: value for key, value in given.items()}
    return o.make(
        "cluster.x-k8s.io/v1beta1", kind, name, o.in_cluster(cluster), annotations, spec={"replicas": 0, **spec}
    )


def grown(*objects):
    reports, scale_ups = planned_with_growth(read(*objects))
    return reports, {f"{each.cluster}/{each.group.rpartition('/')[2]}": (each.before, each.after) for each in scale_ups}


def template(*objects):
    (found,) = read(*objects).scaling.groups("default")
    return found


def test_the_example():
    result = run("plan", "-o", "json", "-f", ROOT / "examples/node-group.yaml", "-f", ROOT / "examples/vlan-pod.yaml")
    printed = json.loads(result.out)
    assert printed["scaleUps"] == [
        {"group": "MachineDeployment/default/workers", "cluster": "default", "from": 0, "to": 1}
    ]
    assert (result.status, printed["pods"][0]["state"], printed["pods"][0]["node"]) == (1, "scaling", None)


def test_five_gpus_take_a_group_of_two_gpu_nodes_to_three():
    reports, sizes = grown(group(settings=GPUS | {"dra-pool": "cards"}), NEEDS_GPU, o.pods(5, "gpu"))
    assert sizes == {"default/g": (0, 3)} and {report.state for report in reports} == {"scaling"}
    pools = {report.devices[0].pool for report in reports}
    assert len(pools) == 3 and all(pool.startswith("cards-") for pool in pools)


@pytest.mark.parametrize(("last", "sizes"), [("10.1.0.9", {"default/g": (0, 3)}), ("10.1.0.2", {"default/g": (0, 2)})])
def test_a_vlan_needs_a_node_for_each_pod_but_only_as_far_as_the_addresses_go(last, sizes):
    wanted = [o.template("net", o.network(o.vlan(300, NET))), o.pods(3, "net")]
    assert grown(group(), ETH0, o.subnet("net", NET, rangeEnd=last), wanted)[1] == sizes


def test_a_full_subnet_grows_nothing():
    wanted = [o.template("net", o.network(o.vlan(300, NET))), o.pods(2, "net")]
    reports, sizes = grown(o.host("n1"), group(), ETH0, o.subnet("net", NET, rangeEnd="10.1.0.1"), wanted)
    assert not sizes and [(report.state, report.more_nodes_help) for report in reports] == [
        ("placed", None),
        ("pending", False),
    ]


def test_existing_nodes_come_first_and_the_maximum_holds():
    big, small = o.pods(3, requests={"cpu": 6}), o.pod("small", requests={"cpu": 1})
    reports, sizes = grown(o.node("n1", cpu=1), group(settings={MAX_SIZE: "3"}, replicas=1), big, small)
    assert [report.state for report in reports] == ["scaling", "scaling", "pending", "placed"] and sizes == {
        "default/g": (1, 3)
    }
    assert "MachineDeployment/default/g: it is at its maximum of 3" in reports[2].reason


def test_daemon_sets_take_their_room_where_they_would_run():
    def daemon(name, **spec):
        return o.make(
            "apps/v1", "DaemonSet", name, spec={"template": {"spec": o.pod("d", requests={"cpu": 3}, **spec)["spec"]}}
        )

    daemons = [daemon("everywhere"), daemon("elsewhere", nodeSelector={"a": "b"})]
    assert grown(group(), daemons, o.pods(4, requests={"cpu": 2}))[1] == {"default/g": (0, 2)}


def test_least_waste_then_priority_and_only_one_cluster_grows():
    pod, snug = o.pod("p", requests={"cpu": 2}), group("snug", {"cpu": "2"}, "b", "MachinePool")
    assert grown(group(cluster="a"), snug, pod)[1] == {"b/snug": (0, 1)}
    assert grown(group(settings={PRIORITY: "5"}, cluster="a"), snug, pod)[1] == {"a/g": (0, 1)}


def test_each_group_says_why_it_would_not_help():
    owned = group("owned", GPUS, kind="MachineSet")
    owned["metadata"]["ownerReferences"] = [{"kind": "MachineDeployment", "name": "g"}]
    (report,), sizes = grown(group(), group("bad", {"cpu": "many"}), owned, NEEDS_GPU, o.pod("p", "gpu"))
    assert not sizes and "owned" not in report.reason
    assert f"default/bad: annotation {CAPACITY}cpu is 'many'" in report.reason
    assert "default/g: on a new node, too few devices" in report.reason and "DeviceTemplate" in report.reason


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((size, value) for size in (MIN_SIZE, MAX_SIZE) for value in ("-1", "not-an-int")),
        *((key, "not-a-quantity") for key in ("cpu", "memory", "gpu-count", "maxPods")),
        (MAX_SIZE, "0"),
        ("maxPods", "13Mi"),
        ("labels", "a=b,c"),
        ("taints", "a=b:Never"),
        ("csi-driver", "disk=25.5"),
    ],
)
def test_a_bad_annotation_is_named_with_its_value(key, value):
    found = template(group(settings={key: value}))
    assert isinstance(found, UnusableGroup) and f"{key} is {value!r}" in found.reason


def test_precedence():
    status = {
        "capacity": {"cpu": "1", "memory": "4G", "pods": "5", "hugepages-2Mi": "1Gi"},
        "nodeInfo": {"architecture": "arm64"},
    }
    machine = o.make("infrastructure.cluster.x-k8s.io/v1beta1", "SomeMachineTemplate", "m", status=status)
    managed = {
        "a.node-restriction.kubernetes.io/x": "1",
        "node.cluster.x-k8s.io/x": "1",
        "node-role.kubernetes.io/x": "1",
    }
    inner = {
        "metadata": {"labels": managed | {"prefixed.node-role.kubernetes.io/x": "1", "my.special.label/x": "1"}},
        "spec": {
            "infrastructureRef": {"kind": "SomeMachineTemplate", "name": "m"},
            "taints": [{"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}],
        },
    }
    settings = {"cpu": "0.1", "memory": "", "gpu-type": "nvidia.com/gpu", "gpu-count": "13", "csi-driver": "a=25, ,b=0"}
    settings |= {
        "labels": "k=v, kubernetes.io/os = windows",
        "taints": "dedicated=override:NoSchedule, other:NoExecute",
    }
    found = template(group(settings=settings, template=inner), machine)
    capacity = {
        "cpu": "100m",
        "memory": "4000000000",
        "pods": "110",
        "hugepages-2Mi": "1073741824",
        "nvidia.com/gpu": "13",
    }
    assert {name: amount.to_json() for name, amount in found.capacity.items()} == capacity
    assert found.labels == managed | {"k": "v", "kubernetes.io/os": "windows", "kubernetes.io/arch": "arm64"}
    assert list(map(str, found.taints)) == ["dedicated=override:NoSchedule", "other:NoExecute"]
    assert [(each.name, each.allocatable.count) for each in found.volume_limits] == [("a", 25), ("b", None)]
