"""`moorline doctor` on a real API server and a closed bus, as a viewer. The tests share both, and run in order."""

import asyncio
import json
import os
import re
import urllib.request

import pytest
import yaml

from moorline_cli.client import HubClient
from moorline_cli.commands.doctor import shipped
from moorline_cli.commands.doctor.run import examine_bus, examine_cluster
from moorline_cli.local.processes import Child, stop
from moorline_cli.local.stack import Stack, nats_server
from moorline_common.bus.endpoint import Endpoint
from moorline_model import names
from tests.deploy import web
from tests.deploy.closed_bus import ClosedBus
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import moorline
from tests.support.planning import read
from tests.support.programs import ROOT, free_ports
from tests.support.waiting import eventually, until

pytestmark = pytest.mark.xdist_group("doctor")
DEPLOY = ROOT / "deploy/cluster"
SYSTEM = f"--namespace={names.NAMESPACE}"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane.running(tmp_path_factory.mktemp("plane")) as running:
        running.apply(o.node("n1"))
        yield running


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    with ClosedBus.running(tmp_path_factory.mktemp("bus"), "a") as running:
        yield running


@pytest.fixture(scope="module")
def viewer(closed):
    return closed.at("hub", "viewers/vic")


@pytest.fixture(scope="module")
def stack(plane, closed, tmp_path_factory):
    site = "--cluster", "a", "--kubeconfig", plane.kubeconfig
    with Stack.inside(tmp_path_factory.mktemp("stack")) as running:
        for name, server, holder, *more in (
            ("scheduler", "hub", "hub/scheduler"),
            ("ipam", "hub", "hub/ipam"),
            ("ui", "hub", "viewers/vic", "--allow-host", "fleet.example"),
            (
                "agent",
                "a",
                "clusters/a/agent",
                *site,
                "--lease-seconds",
                6,
                "--webhook-listen",
                plane.webhook_address(),
            ),
            ("node-driver", "a", "clusters/a/node-driver", *site, "--simulate", "--link", "eth0"),
        ):
            running.url, folder = closed.at(server, holder)
            state = ("--state-dir", running.folder / "nodes") * (name == "node-driver")
            running.start(name, name, "--credentials", folder, *more, *state)
        yield running


async def finds(examine, expected):
    """Until the checks that are neither ok nor skipped are just these, each with its status and these words."""

    async def look():
        found = [each for each in await examine() if each.status in ("failed", "warning")]
        assert sorted(each.check for each in found) == sorted(expected), found
        for each in found:
            assert expected[each.check] in f"{each.status}: {each.message}" and each.remedy, each
        return True

    await eventually(look)


@pytest.fixture
def in_cluster(plane):
    return lambda expected: finds(lambda: examine_cluster(plane.kubeconfig), expected)


@pytest.fixture
def on_bus(viewer):
    """The test's certificates last 30 days."""
    expiring = {"credentials": "warning: expiring, the first in 29 days"}
    return lambda expected: finds(lambda: examine_bus(viewer, named=True), expiring | expected)


def test_the_rights_and_names_are_those_of_deploy():
    def objects(*files):
        return [each for file in files for each in yaml.safe_load_all(file.read_text()) if "metadata" in each]

    def granted(among):
        roles = {(each["kind"], each["metadata"]["name"]): each for each in among}
        return {
            shipped.Right(subject["name"], verb, group, resource, name, binding["metadata"].get("namespace", ""))
            for binding in among
            if "roleRef" in binding
            for subject in binding["subjects"]
            for rule in roles[binding["roleRef"]["kind"], binding["roleRef"]["name"]]["rules"]
            for verb in rule["verbs"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [""])
        }

    def named(kind):
        return {each["metadata"]["name"] for each in cluster if each["kind"] == kind}

    cluster = objects(*DEPLOY.glob("*.yaml"))
    assert granted(cluster) == {*shipped.RIGHTS, *shipped.RIGHTS_FROM_1_36}
    assert granted(objects(ROOT / "deploy/components/scaling/rbac.yaml")) == set(shipped.SCALING_RIGHTS)
    assert named("ValidatingAdmissionPolicy") == set(shipped.POLICIES)
    assert named("CustomResourceDefinition") == set(shipped.DEFINITIONS)


async def test_a_cluster_without_moorline_fails_only_if_it_was_named(plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", f"{plane.folder / 'absent'}{os.pathsep}{plane.kubeconfig}")
    (check,) = await examine_cluster(None)
    assert check.status == "skipped" and "no Moorline" in check.message
    checks = await examine_cluster(plane.kubeconfig)
    failed = {each.check for each in checks if each.status == "failed"}
    assert failed == {"workloads", "rbac", "crds", "device-class", "admission", "webhooks", "agent-lease"}


async def test_what_cannot_be_reached_fails_only_if_it_was_named(plane, tmp_path, monkeypatch):
    (port,) = free_ports(1)
    settings = json.loads(plane.kubeconfig.read_text())
    settings["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
    (file := tmp_path / "kubeconfig").write_text(json.dumps(settings))
    monkeypatch.setenv("KUBECONFIG", str(file))
    for named, status in ((False, "skipped"), (True, "failed")):
        checks = await examine_cluster(file if named else None)
        checks += await examine_bus(Endpoint(f"nats://127.0.0.1:{port}"), named)
        assert [each.status for each in checks] == [status] * 2
    result = moorline("doctor", "--only", "cluster")
    assert result.returncode == 1 and "Found nothing to check" in result.stdout


async def test_an_agent_outside_the_cluster_needs_nothing_installed(stack, in_cluster, on_bus):
    await in_cluster(dict.fromkeys(("crds", "device-class", "admission", "webhooks"), "warning"))
    await on_bus({})


async def test_a_whole_installation_is_healthy(stack, plane, viewer, in_cluster):
    plane.kubectl("apply", "-k", DEPLOY)
    await in_cluster({})
    bus = "--nats", viewer.url, "--credentials", viewer.credentials
    result = moorline("doctor", *bus, "-o", "yaml", env=os.environ | {"KUBECONFIG": str(plane.kubeconfig)})
    report = yaml.safe_load(result.stdout)
    assert result.returncode == 0 and report["healthy"]
    assert [each["status"] for each in report["cluster"]] == ["ok"] * 14
    assert {each["check"]: each["status"] for each in report["bus"]}.items() >= {"versions": "ok", "nics": "ok"}.items()


async def test_a_viewer_s_credentials_are_enough_for_the_page(stack, closed):
    async with HubClient.at(closed.at("hub", "submitters/sam")) as hub:
        template = o.template("net", o.network(o.vlan(300, "10.1.0.0/24")))
        await hub.apply(read(o.subnet("net", "10.1.0.0/24"), template, o.pod("upf", "net")))
    url = f"http://{stack.address('ui')}/"
    html = until(lambda: 'title="default/upf"' in (text := web.read(url)) and text)
    assert "10.1.0.0/24" in html and "(!)" not in html
    for path, words in (
        ("search?q=upf", "default/upf"),
        ("search?q=10.1.0.0/24", "default/upf"),
        ("pods/default/upf", "is placed on a/"),
        ("subnets/net", "default/upf"),
        ("clusters/a", "No pod waits in this cluster"),
    ):
        html = until(lambda path=path, words=words: words in (text := web.read(url + path)) and text)
        assert 'class="gap"' not in html, html
    until(lambda: re.search(r'"Driver"[^>]*><span class="state ready"', web.read(url + "nodes")))
    assert "Moorline" in web.read(urllib.request.Request(url, headers={"Host": "Fleet.example"}))


def patch(what, change, *more):
    return ["patch", *what.split(), "--type=json", "-p", json.dumps([change]), *more]


@pytest.mark.parametrize(
    ("command", "file", "expected"),
    [
        (
            ["delete", "clusterrolebinding", "moorline-allocator"],
            "agent-rbac",
            {"rbac": "failed: moorline-agent may not allocate leases"},
        ),
        (
            patch("clusterrole moorline-node-driver", {"op": "remove", "path": "/rules/1"}),
            "node-driver-rbac",
            {"rbac": "failed: moorline-node-driver may not get resourceclaims"},
        ),
        (
            ["delete", "daemonset", "moorline-node-driver", SYSTEM],
            "node-driver",
            {"workloads": "failed: moorline-system lacks DaemonSet moorline-node-driver"},
        ),
        (
            patch("crd subnets.moorline.dev", {"op": "replace", "path": "/spec/versions/0/served", "value": False}),
            "subnet-crd",
            {"crds": "failed: subnets.moorline.dev does not serve"},
        ),
        (
            patch(f"deviceclass {names.DEVICE_CLASS}", {"op": "remove", "path": "/spec/selectors"}),
            "device-class",
            {"device-class": "failed: DeviceClass cni.networking.x-k8s.io does not select"},
        ),
        (
            patch(
                "validatingadmissionpolicybinding moorline-leases",
                {"op": "replace", "path": "/spec/validationActions", "value": ["Warn"]},
            ),
            "lease-policy",
            {"admission": "failed: policy moorline-leases has no binding that denies"},
        ),
        (
            patch(
                "validatingadmissionpolicy moorline-slices",
                {"op": "replace", "path": "/spec/failurePolicy", "value": "Ignore"},
            ),
            "account-policy",
            {"admission": "failed: policy moorline-slices lets a request pass"},
        ),
        (
            patch(
                "validatingwebhookconfiguration moorline",
                {"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"},
            ),
            "webhooks",
            {"webhooks": "failed: bindings.moorline.dev should have the failurePolicy Ignore"},
        ),
        (
            ["delete", "mutatingwebhookconfiguration", "moorline"],
            "webhooks",
            {"webhooks": "failed: networks.moorline.dev is missing from the configurations moorline; claim-references"},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_fault_is_named_alone(stack, plane, in_cluster, command, file, expected):
    """That the one before is mended shows in this one's being alone."""
    plane.kubectl(*command)
    await in_cluster(expected)
    plane.kubectl("apply", "-f", DEPLOY / f"{file}.yaml")


async def test_a_pod_of_moorline_s_that_is_not_ready_fails_only_on_a_working_node(stack, plane, in_cluster):
    def set_ready(*what, status):
        conditions = [{"type": "Ready", "status": status}]
        plane.kubectl("patch", *what, "--subresource=status", "-p", json.dumps({"status": {"conditions": conditions}}))

    labels = {"app.kubernetes.io/part-of": "moorline"}
    plane.apply(o.node("spare"), o.pod("crashing", namespace=names.NAMESPACE, labels=labels, nodeName="spare"))
    set_ready("pod", "crashing", SYSTEM, status="False")
    for node_is_ready, expected in (("True", "failed"), ("Unknown", "ok")):
        set_ready("node", "spare", status=node_is_ready)
        (check,) = (each for each in await examine_cluster(plane.kubeconfig) if each.check == "own-pods")
        assert check.status == expected and ("moorline-system/crashing" in check.message) == (expected == "failed")
    plane.kubectl("delete", "pod/crashing", "node/spare", SYSTEM, "--force")
    await in_cluster({})


async def test_an_agent_that_scales_needs_more_rights(stack, plane, in_cluster):
    plane.kubectl("create", "configmap", "moorline-agent-settings", SYSTEM, "--from-literal=MOORLINE_SCALING=true")
    await in_cluster({"rbac": "failed: moorline-agent may not get machinedeployments"})
    plane.kubectl("apply", "-f", ROOT / "deploy/components/scaling/rbac.yaml")
    await in_cluster({})


async def test_what_the_user_may_not_see_is_skipped(stack, plane, tmp_path):
    settings = json.loads(plane.kubeconfig.read_text())
    settings["users"][0]["user"]["token"] = plane.kubectl("create", "token", "default").strip()
    (file := tmp_path / "kubeconfig").write_text(json.dumps(settings))
    assert [each.status for each in await examine_cluster(file)] == ["ok"] * 2 + ["skipped"] * 12


async def test_a_working_node_without_a_driver(stack, plane, in_cluster, on_bus):
    node = o.node("n2")
    node["status"] |= {"nodeInfo": {"kubeletVersion": "v1.34.3"}, "conditions": [{"type": "Ready", "status": "True"}]}
    plane.kubectl("create", "--validate=false", "-f", "-", text=json.dumps(node))
    await in_cluster({"nics": "warning: no NIC is offered on n2"})
    await on_bus({"nics": "warning: no NIC is offered on a/n2", "node-drivers": "failed: no driver answers for a/n2"})


async def test_a_dead_agent_and_a_hub_that_waits_for_it(stack, closed, in_cluster, on_bus):
    for child in (stack.services["agent"], closed.servers["hub"]):
        child.process.kill()
        child.process.wait()
    closed.start_hub()
    await asyncio.gather(
        in_cluster({"agent-lease": "has stopped renewing", "webhooks": "failed calling webhook", "nics": "n2"}),
        on_bus({"clusters": "failed: the hub is recovering", "grants": "failed: no more addresses are granted until"}),
    )


async def test_a_server_without_jetstream_or_services(tmp_path):
    (port,) = free_ports(1)
    server = Child("nats", [nats_server(), "--addr", "127.0.0.1", "--port", str(port)], tmp_path / "log")
    try:
        until(lambda: "Server is ready" in server.log.read_text())
        result = moorline("doctor", "--only", "bus", "--nats", f"nats://127.0.0.1:{port}")
    finally:
        stop([server])
    failed = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("  failed")]
    assert (result.returncode, failed) == (1, ["jetstream", "scheduler", "ipam"])
    assert "To mend: Start nats-server with --jetstream" in result.stdout


async def test_gates_and_an_api_that_are_off(plane):
    server = plane.children["kube-apiserver"]
    server.process.kill()
    server.process.wait()
    server.command += [
        "--feature-gates=DRAResourceClaimDeviceStatus=false",
        "--runtime-config=resource.k8s.io/v1=false",
    ]
    server.start()
    until(lambda: plane.serves("/livez"))
    said = {each.check: each.message for each in await examine_cluster(plane.kubeconfig) if each.status == "failed"}
    assert said["resource-api"] == "resource.k8s.io/v1 is not served"
    assert said["feature-gates"].startswith("DRAResourceClaimDeviceStatus is off")
