"""Fields that Kubernetes 1.34 does not have or does not turn on, and which so cannot be compared with its scheduler."""

import pytest

from tests.support import objects as o
from tests.support.planning import codes, fits, one, plan

GPU = "example.com/gpu"


def limited(name, limits):
    pod = o.pod(name)
    pod["spec"]["containers"][0]["resources"] = {"limits": limits}
    return pod


@pytest.mark.parametrize("resource", [GPU, "deviceclass.resource.kubernetes.io/gpu"])
def test_an_extended_resource_and_a_claim_draw_on_the_same_devices(resource):
    cluster = o.node("n1"), o.device_class(extendedResourceName=GPU), o.devices("n1", *map(o.device, "abc"))
    claiming = o.template("one", {"requests": [o.want()]}), o.pod("claiming", "one")
    first, second, third = plan(*cluster, *claiming, limited("two", {resource: 2}), limited("late", {resource: 1}))
    assert len({*first.devices, *second.devices}) == 3 and codes(third) == {"insufficient-devices"}


def test_a_node_with_a_device_plugin_counts_the_resource_and_gives_no_device():
    cluster = o.node("n1", extra={GPU: "1"}), o.device_class(extendedResourceName=GPU), o.devices("n1", o.device("a"))
    first, second = plan(*cluster, limited("first", {GPU: 1}), limited("second", {GPU: 1}))
    assert (first.node, first.devices, codes(second)) == ("n1", (), {"insufficient-resource"})


def test_a_device_that_needs_no_binding_is_preferred():
    slow = o.device("slow", bindingConditions=["Attached"], bindingFailureConditions=["Failed"])
    pools = o.devices("n1", slow, pool="a"), o.devices("n1", o.device("ready"), pool="z")
    first, second = plan(
        o.node("n1"), o.device_class(), *pools, o.template("t", {"requests": [o.want()]}), o.pods(2, "t")
    )
    assert "ready" in str(first.devices) and "slow" in str(second.devices)


@pytest.mark.parametrize("level", ["container", "pod"])
@pytest.mark.parametrize(("reason", "state"), [("Infeasible", "placed"), ("Deferred", "pending")])
def test_a_resize_counts_unless_it_is_infeasible(level, reason, state):
    had, asked = {"requests": {"cpu": "1"}}, {"requests": {"cpu": "8"}}
    status = {"phase": "Running", "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}
    if level == "pod":
        resizing = o.pod("resizing", nodeName="n1", resources=asked) | {"status": status | {"resources": had}}
    else:
        status["containerStatuses"] = [{"name": "main", "resources": had}]
        resizing = o.pod("resizing", nodeName="n1", **asked) | {"status": status}
    assert one(o.node("n1"), resizing, o.pod("new", requests={"cpu": 7})).state == state


def test_a_pod_that_is_being_shrunk_still_has_its_old_size():
    status = {"phase": "Running", "resources": {"requests": {"cpu": "8"}}}
    shrinking = o.pod("shrinking", nodeName="n1", resources={"requests": {"cpu": "1"}}) | {"status": status}
    assert codes(one(o.node("n1"), shrinking, o.pod("new", requests={"cpu": 1}))) == {"insufficient-cpu"}


def test_a_pod_goes_only_where_the_features_that_it_uses_are_declared():
    pod, new, old = o.pod("p"), o.node("new"), o.node("old")
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}
    pod["spec"]["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [rule]}
    assert fits(new, old, pod) == ["new", "old"]
    new["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
    assert fits(new, old, pod) == ["new"] and fits(new, old, o.pod("plain")) == ["new", "old"]
    assert codes(one(new | {"spec": {"unschedulable": True}}, old, pod)) >= {"node-feature"}


@pytest.mark.parametrize(
    ("constraint", "lists", "state"),
    [
        ("matchAttribute", [[0, 1], [1, 2], [1]], "placed"),
        ("matchAttribute", [[0, 1], [1, 2], [0, 2]], "pending"),
        ("distinctAttribute", [[0, 1], [2], [3]], "placed"),
        ("distinctAttribute", [[0, 1], [2], [1, 3]], "pending"),
    ],
)
def test_constraints_compare_lists_as_sets(constraint, lists, state):
    devices = [o.device(f"d{n}", {"numa": {"ints": values}}) for n, values in enumerate(lists)]
    wanted = {"requests": [o.want(count=3)], "constraints": [{constraint: f"{o.GPU}/numa"}]}
    cluster = o.node("n1"), o.device_class(), o.devices("n1", *devices)
    assert one(*cluster, o.template("t", wanted), o.pod("p", "t")).state == state


def test_a_selector_reads_a_list_or_a_single_value_with_includes():
    values = {"n1": {"strings": ["a", "b"]}, "n2": "b", "n3": {"strings": ["bb"]}}
    nodes = [[o.node(name), o.devices(name, o.device("d", {"modes": value}))] for name, value in values.items()]
    wanted = {"requests": [o.want("r", f'device.attributes["{o.GPU}"].modes.includes("b")')]}
    assert fits(nodes, o.device_class(), o.template("t", wanted), o.pod("p", "t")) == ["n1", "n2"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"workloadRef": {"name": "w", "podGroup": "g"}}, "spec.workloadRef"),
        ({"schedulingGroup": {"podGroupName": "g"}}, "spec.schedulingGroup"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, "scheduling.x-k8s.io/pod-group"),
        ({"labels": {"pod-group.scheduling.sigs.k8s.io/name": "g"}}, "pod-group.scheduling.sigs.k8s.io/name"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, "scheduling.k8s.io/group-name"),
        ({"annotations": {"scheduling.volcano.sh/group-name": "g"}}, "scheduling.volcano.sh/group-name"),
    ],
)
def test_every_spelling_of_a_gang_is_refused_by_name(settings, named):
    report = one(o.node("n1"), o.pod("p", **settings))
    assert report.state == "invalid" and f"{named} (gang scheduling)" in report.reason
