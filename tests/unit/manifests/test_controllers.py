"""`plan` and `check` foresee what a cluster's controllers would do with the files."""

import pytest

from moorline_model import names
from tests.support import objects as o
from tests.support.commands import run
from tests.support.planning import one, plan

FIXED = o.template("fixed", o.network(o.macvlan(addresses=[{"address": "10.1.0.200/24"}])))


def stored(body, owner=None, **labels):
    metadata = body["metadata"] | {"uid": body["metadata"]["name"], "namespace": "default"}
    metadata["labels"] = metadata.get("labels", {}) | labels
    if owner:
        metadata["ownerReferences"] = [{"kind": owner[0], "name": owner[1], "uid": owner[1], "controller": True}]
    return body | {"metadata": metadata}


def sized(workload, cpu):
    workload["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    return workload


def test_a_daemonset_takes_its_room_once_on_each_node_that_it_selects():
    daemons = sized(o.workload("DaemonSet", "logs"), 5)
    daemons["spec"]["template"]["spec"]["nodeSelector"] = {"logs": "yes"}
    nodes = [o.node("n1", labels={"logs": "yes"}), o.node("n2", labels={"logs": "yes"}), o.node("n3")]
    running = stored(o.pod("logs-x", requests={"cpu": 5}, nodeName="n2"), ("DaemonSet", "logs"), app="logs")
    assert one(nodes, daemons, running, o.pod("p", requests={"cpu": 4})).feasible_nodes == ("default/n3",)
    assert len(one(nodes, daemons, running, o.pod("p", requests={"cpu": 3})).feasible_nodes) == 3


@pytest.mark.parametrize("is_in_dump", [True, False])
def test_manifests_beside_a_dump_add_only_the_pods_that_are_missing(is_in_dump):
    labels = {"app": "web", "pod-template-hash": "abc"}
    dump = [
        o.node("n1"),
        *(stored(o.pod(f"web-abc-{n}", nodeName="n1"), ("ReplicaSet", "web-abc"), **labels) for n in "xy"),
        stored(o.pod("db-1", nodeName="n1"), ("StatefulSet", "db"), app="db"),
        stored(o.pod("bare", nodeName="n1")),
        [stored(o.workload("Deployment", "web", replicas=2))] * is_in_dump,
    ]
    git = o.workload("Deployment", "web", replicas=3), o.workload("StatefulSet", "db", replicas=3), o.pod("bare")
    assert [report.name for report in plan(dump, *git)] == ["web-2", "db-0", "db-2"]


@pytest.mark.parametrize(
    ("spec", "on_deployment", "on_namespace", "warns"),
    [
        ({}, None, None, True),
        ({}, "replace", None, False),
        ({}, None, "replace", False),
        ({}, "no", "replace", True),
        ({"strategy": {"type": "Recreate"}}, None, None, False),
        ({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}, None, None, False),
    ],
)
def test_check_warns_of_a_rollout_that_would_hang(spec, on_deployment, on_namespace, warns):
    deployment, namespace = o.workload("Deployment", "gw", "fixed", **spec), o.make("v1", "Namespace", "default")
    for body, value in ((deployment, on_deployment), (namespace, on_namespace)):
        body["metadata"]["annotations"] = {names.ROLLOUT: value} if value else {}
    result = run("check", "-f", "-", text=o.as_yaml(namespace, o.subnet("net", "10.1.0.0/24"), FIXED, deployment))
    assert result.status == 0 and (f"{names.ROLLOUT}: replace" in result.out + result.err) == warns


def test_a_daemonsets_pod_that_has_no_room_is_reported_and_may_preempt():
    cluster = o.node("n1"), o.node("n2"), o.pod("low", requests={"cpu": 8}, nodeName="n2")
    daemons = sized(o.workload("DaemonSet", "logs"), 1)
    (report,) = plan(*cluster, daemons)
    assert (report.name, report.state) == ("logs-n2", "pending") and "too little CPU (1 node" in report.reason
    assert report.more_nodes_help is False
    daemons["spec"]["template"]["spec"]["priorityClassName"] = "system-node-critical"
    (report,) = plan(*cluster, daemons)
    assert (report.node, [victim.name for victim in report.victims]) == ("n2", ["low"])


def test_check_takes_a_statefulset_beside_the_dump_of_all_its_pods():
    member = stored(o.pod("db-0", nodeName="n1"), ("StatefulSet", "db"), app="db")
    result = run("check", "-f", "-", text=o.as_yaml(o.node("n1"), member, o.workload("StatefulSet", "db")))
    assert result.status == 0, result.out
