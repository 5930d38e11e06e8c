"""`convert` changes nothing but the way in which a pod asks for its networks, or else says so and exits 1."""

import copy

import pytest
import yaml

from moorline_model import names
from tests.support import objects as o
from tests.support.commands import run
from tests.support.multus import annotation, definition, using, workload
from tests.support.planning import fits, one

NET = "10.1.0.0/24"
LAN = definition("lan", o.macvlan(NET))
VF = {names.RESOURCE_NAME: "example.com/vf"}


def convert(*objects, flags=()):
    result = run("convert", "-f", "-", *flags, text=o.as_yaml(*objects))
    return result.status, list(yaml.safe_load_all(result.out)), result.err


def of(kind, objects):
    return [each for each in objects if each["kind"] == kind]


def cron_job():
    job = workload("Job", "w", "lan")
    return o.make("batch/v1", "CronJob", "w", spec={"schedule": "@daily", "jobTemplate": {"spec": job["spec"]}})


@pytest.mark.parametrize(
    "user",
    [
        *(workload(kind, "w", "lan") for kind in ("Deployment", "DaemonSet", "ReplicaSet", "StatefulSet", "Job")),
        workload("Deployment", "w", "lan", {"nodeName": "n1"}),
        using("lan", nodeName="n1"),
        cron_job(),
    ],
    ids=lambda user: user["kind"],
)
def test_every_pod_template_is_converted_and_no_namespace_is_added(user):
    status, objects, said = convert(LAN, user)
    assert (status, [each["kind"] for each in objects]) == (0, ["Subnet", "ResourceClaimTemplate", user["kind"]])
    text = o.as_yaml(objects)
    assert (
        f"resourceClaimTemplateName: {objects[1]['metadata']['name']}\n" in text and "schedulerName: moorline" in text
    )
    assert names.MULTUS_NETWORKS not in text and "namespace" not in text and said == ""
    _, objects, _ = convert(LAN, user, flags=("-n", "app"))
    assert [each["metadata"].get("namespace") for each in objects] == [None, "app", "app"]


LATE = o.make("storage.k8s.io/v1", "StorageClass", "late", provisioner="x", volumeBindingMode="WaitForFirstConsumer")
VOLUMES = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "late"}}]
SERVICE = o.make("v1", "Service", "s", annotations={"k8s.v1.cni.cncf.io/service-network": "lan"})
READS = {"path": "n", "fieldRef": {"fieldPath": f"metadata.annotations['{names.MULTUS_NETWORKS}']"}}
FIXED = [{"name": "lan", "mac": "02:00:00:00:00:07"}]
BOTH = o.pod("p", annotations=annotation("lan") | {names.MULTUS_DEFAULT_NETWORK: "lan"})


def in_gang(user):
    user["spec"]["template"]["metadata"].setdefault("labels", {})["scheduling.x-k8s.io/pod-group"] = "all"
    return user


def policy(networks, **metadata):
    metadata |= {"name": "deny", "annotations": {"k8s.v1.cni.cncf.io/policy-for": networks}}
    return {"apiVersion": "k8s.cni.cncf.io/v1beta1", "kind": "MultiNetworkPolicy", "metadata": metadata, "spec": {}}


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([definition("vf", {"type": "sriov"}), using("lan,vf")], "default/vf: plugin type 'sriov' is not supported"),
        (
            [definition("hd", {"type": "host-device"}, annotations=VF), using("lan,hd")],
            "takes a device of example.com/vf",
        ),
        ([definition("any", o.macvlan(parent=None)), using("lan,any")], "Multus takes the NIC of the default route"),
        ([definition("file", {}) | {"spec": {}}, using("lan,file")], "in a file on each node"),
        ([using("lan,absent")], "default/absent is not in the files"),
        ([using("lan", schedulerName="volcano")], "leave the scheduler volcano"),
        ([using([{"name": "lan", "default-route": ["10.9.0.1"]}])], "10.9.0.1 is in none of the interface's subnets"),
        ([policy("other, lan"), using("lan")], "MultiNetworkPolicy deny finds pods by their annotation"),
        ([policy("default/lan", namespace="peers"), using("lan")], "would not apply to one with claims"),
        ([SERVICE, using("lan")], "Service s finds pods by their annotation"),
        ([using("lan", volumes=[{"name": "v", "iscsi": {"lun": 0}}])], "an inline iscsi volume"),
        ([using("lan", volumes=[{"name": "v", "downwardAPI": {"items": [READS]}}])], "through the downward API"),
        ([workload("DaemonSet", "d", FIXED)], "only one of its pods could have 02:00:00:00:00:07"),
        ([workload("Deployment", "d", FIXED, replicas=2)], "only one of its pods could have"),
        ([o.make("v1", "ConfigMap", "c", data={"pod": f"{names.MULTUS_NETWORKS}: lan"})], "a ConfigMap passes on"),
        ([BOTH], names.MULTUS_DEFAULT_NETWORK),
        ([in_gang(workload("Job", "train", "lan"))], "gang, which scheduling.x-k8s.io/pod-group asks for"),
        (
            [workload("Rollout", "r", "lan") | {"apiVersion": "argoproj.io/v1alpha1"}],
            "which fields a Rollout passes on",
        ),
    ],
)
def test_a_pod_that_would_behave_differently_stays_as_it_was_with_its_definitions(objects, words):
    status, converted, said = convert(LAN, objects)
    assert status == 1 and words in said
    assert sorted(converted, key=str) == sorted([LAN, *objects], key=str)


@pytest.mark.parametrize(
    "other",
    [
        o.pod("q", annotations={names.MULTUS_DEFAULT_NETWORK: "default/lan"}),
        policy("lan", namespace="another"),
        o.make(
            "kubevirt.io/v1", "VirtualMachineInstance", "vm", spec={"networks": [{"multus": {"networkName": "lan"}}]}
        ),
        o.template(
            "vf", {"requests": [o.want()], "config": [{"opaque": {"driver": o.GPU, "parameters": {"network": "lan"}}}]}
        ),
    ],
    ids=lambda other: other["kind"],
)
def test_a_definition_that_something_else_names_is_kept(other):
    status, converted, said = convert(LAN, using("lan"), other)
    assert status == 0 and LAN in converted and other in converted and said
    assert of("Pod", converted)[0]["spec"]["schedulerName"] == names.SCHEDULER


def test_a_definitions_metadata_and_resource_and_a_pods_default_route_are_carried_over():
    metadata = {"labels": {"team": "a"}, "annotations": {"argocd.argoproj.io/sync-wave": "-1"}}
    network = definition("lan", o.macvlan(NET), labels=metadata["labels"], annotations=metadata["annotations"] | VF)
    pod = using([{"name": "lan", "default-route": ["10.1.0.1"]}, {"name": "lan"}])
    status, (subnet, template, _, converted), said = convert(network, pod)
    assert (status, said) == (0, "")
    assert all({key: each["metadata"][key] for key in metadata} == metadata for each in (subnet, template))
    assert template["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"]["config"]["default-route"] == [
        "10.1.0.1"
    ]
    assert converted["spec"]["containers"][0]["resources"] == {
        key: {"example.com/vf": "2"} for key in ("requests", "limits")
    }
    assert fits(o.host("n1"), o.host("n2", extra={"example.com/vf": "2"}), network, pod) == ["n2"]


def test_plan_refuses_by_name_a_device_that_comes_from_a_device_plugin():
    report = one(o.host("n1"), definition("hd", {"type": "host-device"}, annotations=VF), using("hd"))
    assert report.state == "invalid" and "default/hd needs Multus" in report.reason


def test_an_edit_changes_the_templates_name_and_another_definition_has_its_own_subnet():
    def names_of(network):
        _, objects, _ = convert(network, using(network["metadata"]["name"]))
        return [each["metadata"]["name"] for each in objects[:2]]

    other = copy.deepcopy(LAN)
    other["metadata"]["name"] = "second"
    (subnet, template), edited = names_of(LAN), names_of(definition("lan", o.macvlan(NET) | {"mtu": 1400}))
    assert edited[0] == subnet != names_of(other)[0] and edited[1] != template


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (workload("Deployment", "d", FIXED), "moorline.dev/rollout: replace"),
        (workload("Deployment", "d", FIXED, strategy={"type": "Recreate"}), None),
        (workload("StatefulSet", "db", "lan", volumeClaimTemplates=VOLUMES), None),
    ],
)
def test_what_may_keep_a_converted_pod_waiting_is_said(user, words):
    status, _, said = convert(LAN, LATE, user)
    assert status == 0 and (words in said if words else not said)


def test_a_resource_name_that_no_pod_could_request_is_not_added():
    odd = definition("lan", o.macvlan(NET), annotations={names.RESOURCE_NAME: "no_domain"})
    status, converted, said = convert(odd, using("lan"))
    assert status == 0 and f"not carried over: annotation {names.RESOURCE_NAME}" in said
    assert "no_domain" not in str(of("Pod", converted))
