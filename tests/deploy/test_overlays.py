"""deploy/hub and deploy/cluster on a real API server: what they start, and what their ServiceAccounts cannot do."""

import json

import pytest

from moorline_model import names
from tests.deploy.audited_plane import AuditedPlane
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.programs import ROOT
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("overlays")
AGENT, DRIVER = (f"system:serviceaccount:moorline-system:moorline-{name}" for name in ("agent", "node-driver"))


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """By the commands that docs/tasks/install.md gives for a fleet."""
    folder = tmp_path_factory.mktemp("overlays")
    made = moorline("credentials", "--folder", folder / "fleet", "--hub", "hub.example.com", "--cluster", "edge-a")
    assert made.returncode == 0, made
    with AuditedPlane.running(folder / "plane") as plane:
        plane.apply(o.node("n1", labels={"kubernetes.io/os": "linux"}))
        for overlay, home in (("hub", "hub"), ("cluster", "clusters/edge-a")):
            plane.kubectl("apply", "-k", ROOT / "deploy" / overlay, "--warnings-as-errors")
            plane.kubectl("apply", "-f", folder / "fleet" / home / "secrets.yaml")
        yield plane


def test_the_controllers_make_every_pod_and_the_secrets_are_those_that_they_name(plane):
    pods = until(lambda: len(found := plane.get("pods", "-A")) == 3 + 2 + 2 + 1 + 1 + 2 + 1 and found)
    named = {
        (pod["metadata"]["namespace"], volume["secret"]["secretName"])
        for pod in pods
        for volume in pod["spec"]["volumes"]
        if "secret" in volume
    }
    assert named == {(each["metadata"]["namespace"], each["metadata"]["name"]) for each in plane.get("secrets", "-A")}
    for pod in pods:
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        assert container.keys() >= {"livenessProbe", "readinessProbe"} and container["resources"]["limits"], name
        assert pod["spec"]["securityContext"].get("runAsNonRoot", False) != ("node-driver" in name)
        has_token = any("projected" in volume for volume in pod["spec"]["volumes"])
        assert has_token == ("agent" in name or "node-driver" in name)


def test_the_other_overlays_and_the_example_apply_too(plane):
    plane.kubectl("apply", "-k", ROOT / "deploy/uninstall", "--dry-run=server")
    plane.kubectl("apply", "-k", ROOT / "deploy/single-cluster", "--dry-run=server")
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    applied = json.loads(
        plane.kubectl("apply", "-f", ROOT / "examples/deployment.yaml", "--dry-run=server", "-o", "json")
    )
    assert applied["items"][-1]["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0


def allowed(plane, user, verb, resource, **more):
    resource, _, group = resource.partition("@")
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, **more}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
    review["spec"] = {"user": user, "resourceAttributes": asked}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return json.loads(plane.kubectl("create", "--raw", path, "-f", "-", text=json.dumps(review)))["status"]["allowed"]


def test_the_agent_has_what_kubernetes_1_36_asks_for(plane):
    assert allowed(plane, AGENT, "patch", "resourceclaims/binding@resource.k8s.io")
    for driver in (names.DRIVER, o.GPU):
        may = allowed(plane, AGENT, "arbitrary-node:patch", "resourceclaims/driver@resource.k8s.io", name=driver)
        assert may == (driver == names.DRIVER)


@pytest.mark.parametrize(
    ("user", "verb", "resource"),
    [
        (AGENT, "get", "secrets"),
        (AGENT, "patch", "nodes"),
        (AGENT, "create", "pods/exec"),
        (AGENT, "patch", "machinedeployments/scale@cluster.x-k8s.io"),
        (DRIVER, "get", "secrets"),
        (DRIVER, "list", "pods"),
        (DRIVER, "patch", "resourceclaims/status@resource.k8s.io"),
        (DRIVER, "allocate", "leases@moorline.dev"),
    ],
)
def test_what_the_roles_leave_out(plane, user, verb, resource):
    assert not allowed(plane, user, verb, resource, namespace="moorline-system")


def test_in_the_system_namespaces_the_agent_writes_only_its_own_records(plane):
    def refusal(*command):
        return plane.attempt("--as", AGENT, "-n", "moorline-system", *command).stderr

    until(
        lambda: "its own records" in refusal("create", "configmap", "moorline-node-driver-settings", "--dry-run=server")
    )
    (leaf,) = (each for each in plane.get("configmaps", "-n", "moorline-system") if "leaf.conf" in each["data"])
    edit = "--patch", '{"data": {"key": "value"}}'
    assert "its own records" in refusal("patch", "configmap", leaf["metadata"]["name"], *edit)
    assert "its own records" in refusal("delete", "configmap", leaf["metadata"]["name"], "--wait=false")
    for namespace, is_refused in (("kube-system", True), ("kube-public", True), ("default", False)):
        for kind in (["configmap"], ["secret", "generic"]):
            said = refusal("-n", namespace, "create", *kind, "applied", "--dry-run=server")
            assert "in the system namespace" in said if is_refused else not said, said
    for name in ("moorline-addresses", "moorline-addresses-0a1b", "moorline-runs-7", "moorline-group-0a1b"):
        for verb, *more in (["create"], ["patch", *edit], ["delete", "--wait=false"]):
            assert refusal(verb, "configmap", name, *more) == ""


def test_a_node_driver_writes_only_its_own_node_s_slices(plane):
    (pod,) = until(lambda: plane.get("pods", "-A", "-l", "app.kubernetes.io/name=moorline-node-driver"))
    name = pod["metadata"]["name"]
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "n1"}}
    path = f"/api/v1/namespaces/moorline-system/pods/{name}/binding"
    plane.kubectl("create", "--raw", path, "-f", "-", text=json.dumps(binding))
    bound = "--bound-object-kind=Pod", f"--bound-object-name={name}"
    token = plane.kubectl("create", "token", "-n", "moorline-system", "moorline-node-driver", *bound)

    def refusal(body, *who):
        command = "create", "--dry-run=server", "--validate=false", "-f", "-"
        return plane.attempt(*(who or ("--token", token)), *command, text=json.dumps(body)).stderr

    until(lambda: "only its own node's" in refusal(o.nics("n2")))
    assert "only its own node's" in refusal(o.devices(None, driver=names.DRIVER))
    assert "only its own driver's" in refusal(o.devices("n1"))
    assert "only its own node's" in refusal(o.nics("n1"), "--as", AGENT)
    assert refusal(o.nics("n1")) == ""
    plane.apply(o.nics("n1"), o.nics("n2"))
    assert [
        plane.answers("--token", token, "delete", "resourceslice", f"{n}-nics", "--wait=false") for n in ("n1", "n2")
    ] == [True, False]
