"""Cluster Autoscaler's test values for templates, membership and readiness, and what is built on them."""

import pytest
from msgspec.structs import replace

from moorline_agent.autoscaler.node_group import NodeGroupCheckpoint, NodeGroupStatus, assess
from moorline_agent.config import AutoscalerConfig
from moorline_model.codec import convert, decode, encode
from moorline_model.k8s.clusterapi import InfrastructureTemplate, Machine, NodeGroup
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.node_groups.members import GroupMember, members_of, short_id
from moorline_model.node_groups.observed_template import ObservedNode
from moorline_model.node_groups.templates import (
    CAPACITY,
    MAX_SIZE,
    MIN_SIZE,
    NodeTemplate,
    UnusableGroup,
    declared,
    template_of,
)
from tests.support import objects as o
from tests.unit.scheduling.test_growing import GPUS, group, grown

API = "cluster.x-k8s.io"
BLANK = {"cpu": "", "memory": ""}


def typed(body):
    return convert(body | {"metadata": body["metadata"] | {"namespace": "default"}}, NodeGroup)


def template(settings=None, status=None, **spec):
    return template_of(
        typed(group(settings=settings, **spec)), convert({"status": status or {}}, InfrastructureTemplate), None
    )


@pytest.mark.parametrize(
    ("low", "high", "bounds"), [("0", "1", (0, 1)), ("2", "2", (2, 2)), ("0", "0", None), ("1", "0", None)]
)
def test_bounds(low, high, bounds):
    found = template({MIN_SIZE: low, MAX_SIZE: high})
    assert ((found.minimum, found.maximum) if isinstance(found, NodeTemplate) else None) == bounds


@pytest.mark.parametrize(
    ("key", "text", "resource", "amount"),
    [
        *(("cpu", text, "cpu", amount) for text, amount in (("123m", "123m"), ("1", "1"), ("0.1", "100m"))),
        *(("memory", t, "memory", a) for t, a in (("1024", "1024"), ("456Mi", "478150656"), ("8Gi", "8589934592"))),
        ("maxPods", "13", "pods", "13"),
        ("maxPods", "0", "pods", "110"),
        ("ephemeral-disk", "100Gi", "ephemeral-storage", str(100 << 30)),
    ],
)
def test_quantities(key, text, resource, amount):
    assert template({key: text}).capacity[resource].to_json() == amount


@pytest.mark.parametrize(
    ("annotations", "capacity", "usable"),
    [
        ({"cpu": "1", "memory": "1024Mi"}, {}, True),
        ({}, {"cpu": "1", "memory": "4G"}, True),
        ({"cpu": "1"}, {"memory": "4G"}, True),
        ({"cpu": "1"}, {"nvidia.com/gpu": "1"}, False),
        *((one, {}, False) for one in ({"cpu": "1"}, {"memory": "4G"}, {})),
        *(({}, one, False) for one in ({"cpu": "1"}, {"memory": "4G"})),
    ],
)
def test_from_zero_needs_cpu_and_memory_from_either_source(annotations, capacity, usable):
    assert isinstance(template(BLANK | annotations, {"capacity": capacity}), NodeTemplate) == usable


def test_template_nodes():
    plain = template({"cpu": "2", "memory": "2048Mi", "gpu-type": "nvidia.com/gpu", "gpu-count": "1"})
    assert {name: each.units for name, each in plain.capacity.items()} == {
        "cpu": 2,
        "memory": 2**31,
        "pods": 110,
        "nvidia.com/gpu": 1,
    }
    assert plain.labels == {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    custom = template({"labels": "kubernetes.io/arch=arm64,my-custom-label=custom-value"})
    assert custom.labels == plain.labels | {"kubernetes.io/arch": "arm64", "my-custom-label": "custom-value"}
    listed = template({"taints": "key1=value1:NoSchedule,key2=value2:NoExecute", "csi-driver": "a=2147483647"})
    assert list(map(str, listed.taints)) == ["key1=value1:NoSchedule", "key2=value2:NoExecute"]
    assert listed.volume_limits[0].allocatable.count == 2147483647
    assert isinstance(template({"gpu-count": "13Mi"}), UnusableGroup)
    node, published = template({"dra-driver": "test-driver", "gpu-count": "2"}).instance("test-node")
    assert node.allocatable.keys() == {"cpu", "memory", "pods"}
    assert (published.name, published.spec.pool.name) == ("test-node-test-driver", "test-node")
    assert [(d.name, d.attributes["type"].string) for d in published.spec.devices] == [
        ("gpu-0", "gpu"),
        ("gpu-1", "gpu"),
    ]


@pytest.mark.parametrize(
    ("text", "seconds"), [("1h", 3600), ("30m", 1800), ("1H30.5S", 3630.5), ("foo", None), ("5", None)]
)
def test_options(text, seconds):
    keys = (f"{API}/autoscaling-options-{name}" for name in ("scaledownunneededtime", "maxnodeprovisiontime"))
    found = template(dict.fromkeys(keys, text))
    assert found.unneeded_seconds == found.provision_seconds == seconds
    assert [repr(text) in notice for notice in found.notices] == ([] if seconds else [True, True])


def test_a_renamed_api_group_renames_the_keys():
    body = group(settings={MAX_SIZE.replace(API, "test.k8s.io"): "4"}) | {"apiVersion": "test.k8s.io/v1beta1"}
    assert template_of(typed(body), None, None).maximum == 4
    assert typed(body).own_key("delete-machine") == "test.k8s.io/delete-machine"


def test_provider_ids():
    vm = "azure:///subscriptions/s/resourceGroups/r/providers/Microsoft.Compute/virtualMachines/vm-1"
    in_set = vm.replace("virtualMachines/vm-1", "virtualMachineScaleSets/set/virtualMachines/0")
    assert [short_id(each) for each in ("aws:////i-12345678", "i-12345678", vm, in_set)] == [
        "i-12345678",
        "i-12345678",
        "vm-1",
        in_set,
    ]


def machine(name, owner=("MachineDeployment", "g"), born="2026-01-01T00:00:00Z", status=None, **metadata):
    owners = [{"kind": owner[0], "name": owner[1]}]
    metadata |= {
        "name": name,
        "namespace": "default",
        "uid": name,
        "creationTimestamp": born,
        "ownerReferences": owners,
    }
    return convert({"metadata": metadata, "spec": {"providerID": f"x:////{name}"}, "status": status or {}}, Machine)


def node(name, **settings):
    return convert(o.node(name, providerID=f"x://{name}", **settings), Node)


def test_nodes_find_their_groups():
    owned = group("g-1", kind="MachineSet")
    owned["metadata"]["ownerReferences"] = [{"kind": "MachineDeployment", "name": "g"}]
    sets = [
        group(),
        owned,
        group("free", kind="MachineSet"),
        group("pool", kind="MachinePool", providerIDList=["x:///p"]),
    ]
    named = o.make("v1", "Node", "other", annotations={f"{API}/machine": "b", f"{API}/cluster-namespace": "default"})
    machines = [machine("a", ("MachineSet", "g-1")), machine("b", ("MachineSet", "free")), machine("c")]
    machines += [machine("d", deletionTimestamp="2026-01-01T00:00:00Z")]
    found = members_of(list(map(typed, sets)), machines, [*map(node, "adpq"), convert(named, Node)])
    assert {name.rpartition("/")[2]: [tuple(e and e.name for e in m) for m in own] for name, own in found.items()} == {
        "g": [("a", "a"), ("c", None)],
        "free": [("b", "other")],
        "pool": [(None, "p")],
    }


def pool(generation=1, count=1, driver=o.GPU):
    body = o.devices("a", o.device("d", {"model": "x"}), driver=driver)
    body["spec"]["pool"] |= {"generation": generation, "resourceSliceCount": count}
    return convert(body, ResourceSlice)


@pytest.mark.parametrize(
    ("settings", "slices", "arrived"),
    [
        ({}, [pool()], True),
        (GPUS, [pool(), pool(count=2, driver="other")], True),
        (GPUS, [], False),
        (GPUS, [pool(count=2)], False),
        (GPUS, [pool(1), pool(2, count=2)], False),
        (GPUS, [pool(1, count=2), pool(2)], True),
        ({"gpu-type": "nvidia.com/gpu", "gpu-count": "1"}, [], False),
    ],
)
def test_readiness(settings, slices, arrived):
    assert ObservedNode.of(node("a"), slices).has_arrived(template(settings)) == arrived


BORN = 1767225600


def standing(members, memory=None, after=10, slices=(), settings=None, replicas=None):
    own = typed(group(settings=settings, replicas=len(members) if replicas is None else replicas))
    stored = decode(encode(memory or NodeGroupCheckpoint("")), NodeGroupCheckpoint)
    first = NodeGroupStatus(own, declared(own, None, None), members, stored, BORN + after, False)
    return assess(first, lambda each: ObservedNode.of(each, slices), AutoscalerConfig())


def test_a_live_node_is_believed_and_remembered_until_the_declaration_changes():
    labels = {
        "kubernetes.io/os": "windows",
        "kubernetes.io/arch": "arm64",
        "node.kubernetes.io/instance-type": "instance1",
    }
    live = standing([GroupMember(machine("a"), node("a", cpu=7, labels=labels))], slices=[pool()], settings=BLANK)
    for found in (live.offer, standing([], live.checkpoint, settings=BLANK).offer):
        assert (found.labels, found.capacity["cpu"].units, found.sources[f"driver/{o.GPU}"]) == (labels, 7, "node a")
        assert found.slices[0][1].devices[0].attributes["model"].string == "x"
    assert standing([], live.checkpoint, settings={"cpu": "4"}).offer.capacity["cpu"].units == 4
    assert standing([GroupMember(machine("b"), node("b"))], live.checkpoint, settings=BLANK).arriving


def test_plan_learns_from_the_nodes_in_the_files():
    body = o.make(f"{API}/v1beta2", "Machine", "a", {f"{API}/deployment-name": "g"}, status={"nodeRef": {"name": "a"}})
    assert grown(group(settings=BLANK, replicas=1), body, o.node("a", cpu=2), o.pods(3, requests={"cpu": 2}))[1] == {
        "default/g": (1, 3)
    }


def test_least_waste_counts_the_pods_that_would_share_the_node():
    sizes = [group("small", {"cpu": "3"}), group("large", {"cpu": "8"})]
    assert grown(sizes, o.pods(1, requests={"cpu": 2}))[1] == {"default/small": (0, 1)}
    assert grown(sizes, o.pods(4, requests={"cpu": 2}))[1] == {"default/large": (0, 1)}


def test_replicas_that_never_come_are_overdue_and_the_backoff_doubles_up_to_a_limit():
    members = [GroupMember(machine("a"), node("a")), GroupMember(machine("b"), None)]
    early = standing(members, replicas=3)
    assert (early.ready, len(early.arriving), early.overdue) == (1, 2, ())
    memory, after, rests = early.checkpoint, 910, []
    for _ in range(5):
        late = standing(members, memory, after, replicas=3)
        assert (late.arriving, late.overdue) == ((), (members[1], GroupMember(None, None))) and isinstance(
            late.offer, UnusableGroup
        )
        assert standing(members, late.checkpoint, after + 1, replicas=3).checkpoint == late.checkpoint
        rests.append((late.checkpoint.backoff_until - late.now) / 60)
        memory, after = late.checkpoint, late.checkpoint.backoff_until - BORN
    assert rests == [5, 10, 20, 30, 30]


def test_a_failed_machine_is_not_waited_for_and_an_old_broken_node_is_no_timeout():
    asked = standing([], replicas=1, after=-1).checkpoint
    assert (
        "Machine a failed"
        in standing([GroupMember(machine("a", status={"phase": "Failed"}), None)], asked).offer.reason
    )
    broken = node("a", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])
    old = standing([GroupMember(machine("a"), broken)], after=5000)
    assert (old.ready, old.arriving, old.overdue, type(old.offer)) == (0, (), (), NodeTemplate)
    assert CAPACITY in standing([], settings={"cpu": "x"}).offer.reason


def test_what_befalls_a_node_later_is_not_learned():
    first = standing([GroupMember(machine("a"), node("a"))], slices=[pool()], settings=GPUS)
    tainted = node("a", taints=[{"key": "maintenance", "effect": "NoSchedule"}])
    empty = convert(o.devices("a"), ResourceSlice)
    for slices in ([pool()], [empty]):
        later = standing([GroupMember(machine("a"), tainted)], first.checkpoint, 5000, slices, GPUS)
        found = standing([], later.checkpoint, settings=GPUS).offer
        assert (found.taints, len(found.slices[0][1].devices)) == ((), 1)


def test_declared_labels_are_awaited_for_a_while_and_startup_taints_do_not_count():
    body = o.node("a", providerID="x://a")
    body["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    members, settings = [GroupMember(machine("a"), convert(body, Node))], {"labels": "gpu=yes"}
    young, old = (standing(members, after=after, settings=settings) for after in (10, 200))
    assert young.arriving and young.offer.labels["gpu"] == "yes" and not old.arriving and "gpu" not in old.offer.labels
    assert template({"taints": "node.cilium.io/agent-not-ready=true:NoExecute"}).taints == ()


def test_one_written_off_machine_does_not_excuse_its_sibling():
    members = [GroupMember(machine("a", status={"phase": "Failed"}), None), GroupMember(machine("b"), None)]
    memory = replace(standing(members).checkpoint, written_off=("a",))
    assert standing(members, memory, 20).overdue == () and standing(members, memory, 910).overdue == (members[1],)


def test_a_group_whose_nodes_are_in_another_cluster_does_not_grow():
    members = [GroupMember(machine("a", status={"nodeRef": {"name": "elsewhere"}}), None)]
    assert "--capi-cluster" in standing(members, after=5000).offer.reason


@pytest.mark.parametrize("status", [{"failureReason": "x"}, {"deprecated": {"v1beta1": {"failureMessage": "x"}}}])
def test_a_machine_fails_without_a_failed_phase(status):
    assert machine("a", status=status | {"phase": "Provisioning"}).status.has_failed
    assert not machine("a", status={"phase": "Provisioning"}).status.has_failed


@pytest.mark.parametrize(
    ("kind", "spec"),
    [("MachineDeployment", {"template": {"spec": {"failureDomain": "b"}}}), ("MachinePool", {"failureDomains": ["b"]})],
)
def test_a_failure_domain_is_the_new_nodes_zone(kind, spec):
    pod = o.pod("p", nodeSelector={"topology.kubernetes.io/zone": "b"})
    assert grown(group("anywhere"), group("zoned", kind=kind, **spec), pod)[1] == {"default/zoned": (0, 1)}


@pytest.mark.parametrize(
    ("settings", "cluster", "words"),
    [
        ({}, {"paused": True}, "Cluster site is paused"),
        ({}, {"topology": {"workers": {"machineDeployments": [{"name": "md", "replicas": 0}]}}}, "spec.topology"),
        ({}, {"topology": {"workers": {"machineDeployments": [{"name": "md"}]}}}, None),
        ({f"{API}/replicas-managed-by": ""}, {}, "another autoscaler sets its replicas"),
        ({f"{API}/replicas-managed-by": "false"}, {}, None),
    ],
)
def test_a_group_whose_replicas_are_not_ours_to_set_does_not_grow(settings, cluster, words):
    body = group(settings=settings, clusterName="site")
    body["metadata"]["labels"] = {f"topology.{API}/deployment-name": "md"}
    (report,), scale_ups = grown(body, o.make(f"{API}/v1beta2", "Cluster", "site", spec=cluster), o.pod("p"))
    assert (words in report.reason and not scale_ups) if words else scale_ups == {"default/g": (0, 1)}
