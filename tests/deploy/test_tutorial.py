"""docs/tutorial.md on a real kubelet: the chart from `helm install` to `helm uninstall`, with pods of the real image.

The tests are the steps of one installation's life, and run in order. Only `docker push` is a stand-in.
"""

import json
import re

import pytest

from moorline_model import names
from tests.deploy import web
from tests.deploy.cluster import Cluster
from tests.deploy.reader import Reader, shows
from tests.support.fleet import moorline
from tests.support.programs import ROOT
from tests.support.waiting import until

pytestmark = [pytest.mark.xdist_group("docker"), pytest.mark.timeout(900)]
IMAGE = "registry.example.com/moorline:0.1.0"
READ_THE_PAGE = """'from urllib.request import *; print(urlopen("http://127.0.0.1:9465").read().decode())'"""
CHECK_THE_BUS = "kubectl -n moorline-hub exec deployment/moorline-ui -- moorline doctor --only bus"
UNINSTALL = "helm uninstall moorline --namespace kube-system --wait"


@pytest.fixture(scope="module")
def cluster(_engine, image, tmp_path_factory):
    with Cluster.running(_engine, tmp_path_factory.mktemp("tutorial")) as running:
        running.before = running.objects()
        yield running


@pytest.fixture(scope="module")
def reader(cluster):
    reading = Reader(ROOT / "docs/tutorial.md", cluster.environment)
    yield reading
    reading.close()


def own_pods(cluster):
    return cluster.plane.get("pods", "-A", "-l", "app.kubernetes.io/part-of=moorline")


def test_other_output_is_told_from_what_a_page_shows():
    assert shows("one\na   b c\ntwo", "a ... c\ntwo")
    assert not shows("two\na b c", "a ... c\ntwo") and not shows("Hello", "Hello\nHello")


def test_the_chart_runs_every_service_under_its_own_account(cluster, reader):
    reader.follow("What you need")
    reader.type('docker() { [ "$1" = push ] || command docker "$@"; }')
    reader.follow("Build the image")
    cluster.load(IMAGE, IMAGE)
    reader.follow("Install Moorline")
    until(lambda: cluster.attempt(CHECK_THE_BUS).returncode == 0, 180)  # a reader is slower than the site's first call
    ran = {
        (pod["metadata"]["labels"]["app.kubernetes.io/name"], pod["spec"]["serviceAccountName"], status["image"])
        for pod in own_pods(cluster)
        for status in pod["status"]["containerStatuses"]
        if status["ready"]
    }
    with_tokens = ("moorline-agent", "moorline-node-driver", "moorline-ipam", "moorline-credentials")
    ours = {(name, name) for name in with_tokens} | {("moorline-scheduler", "default"), ("moorline-ui", "default")}
    assert {each[:2] for each in ran if each[2] == IMAGE} == ours
    assert {each[0] for each in ran if each[2] != IMAGE} == {"moorline-nats", "moorline-leaf"}


def test_a_chart_written_for_multus_gets_its_interfaces(cluster, reader):
    reader.follow("Give Moorline a namespace")
    reader.follow("Install a chart")
    pods = cluster.plane.get("pods", "-n", "demo")
    assert [pod["spec"]["schedulerName"] for pod in pods] == [names.SCHEDULER] * 3, "the webhook has set it"
    reader.follow("Ask who has an address")
    assert "use kubectl or the page" in reader.type("moorline get pods")


def test_the_pod_without_an_address_says_why_and_each_address_counts_once(cluster, reader):
    def in_use():
        html = cluster.shell("kubectl -n moorline-hub exec deployment/moorline-ui -- python -c " + READ_THE_PAGE)
        return re.search(r"Addresses in use\s*(\S+)", re.sub(r"<.*?>", " ", html))[1]

    reader.follow("Run out of addresses")
    until(lambda: in_use() == "3")
    reader.follow("Declare a Subnet")
    until(lambda: in_use() == "3")


def test_the_page_is_reached_by_forwarding_and_not_from_other_pods(cluster, reader):
    (_, forward), (_, stop) = reader.blocks("Look at the page")
    reader.type(forward)
    until(lambda: web.status("http://127.0.0.1:9465/") == 200)
    until(lambda: "is exhausted" in web.read("http://127.0.0.1:9465/"))
    until(lambda: "demo/web-" in web.read("http://127.0.0.1:9465/search?q=192.0.2.10"))
    reader.type(stop)
    (page,) = (pod for pod in own_pods(cluster) if pod["metadata"]["name"].startswith("moorline-ui"))
    asked = cluster.attempt(f"kubectl -n demo exec deployment/web -- wget -O - {page['status']['podIP']}:9465")
    assert "Connection refused" in asked.stderr


def test_the_doctor_is_content_and_no_request_was_forbidden(cluster):
    until(lambda: cluster.attempt(CHECK_THE_BUS).returncode == 0)
    until(lambda: moorline("doctor", "--only", "cluster", "--kubeconfig", cluster.plane.kubeconfig).returncode == 0)
    assert {request for request in cluster.plane.requests() if request[3] in (401, 403)} == set()
    assert [name for name, text in cluster.logs().items() if "Traceback" in text or "Violation" in text] == []


def test_upgrading_with_the_same_values_changes_nothing(cluster):
    def versions():
        kinds = "deployments,statefulsets,daemonsets,mutatingwebhookconfigurations,validatingwebhookconfigurations"
        found = cluster.plane.get(kinds, "-A", "-l", "app.kubernetes.io/part-of=moorline")
        return {each["metadata"]["uid"]: each["metadata"]["generation"] for each in found}

    before = versions()
    cluster.shell("helm upgrade moorline deploy/chart --namespace kube-system --reset-then-reuse-values --wait")
    assert versions() == before and len(before) == 10


def test_uninstalling_refuses_to_end_a_bare_pod_and_the_release_can_be_kept(cluster):
    spec = json.dumps({"spec": {"terminationGracePeriodSeconds": 1}})
    cluster.shell(
        "kubectl -n demo scale deployment/web --replicas=2\n"
        f"kubectl -n demo run bare --image=busybox:1.37 --annotations={names.MULTUS_NETWORKS}=lab "
        f"--overrides='{spec}' -- sleep 1000\n"
        "kubectl -n demo wait pod/bare --for=condition=Ready --timeout=3m"
    )
    before = {pod["metadata"]["uid"] for pod in own_pods(cluster)}
    refused = cluster.attempt(UNINSTALL)
    assert refused.returncode and "pod demo/bare has no controller" in refused.stderr
    assert {pod["metadata"]["uid"] for pod in own_pods(cluster) if pod["status"]["phase"] == "Running"} == before
    cluster.shell("helm rollback moorline 2 --namespace kube-system && kubectl -n demo delete pod bare")
    assert "deployed" in cluster.shell("helm status moorline --namespace kube-system")


def test_uninstalling_leaves_nothing(cluster, reader):
    assert cluster.node.path("/var/lib/moorline/bin/moorline-hook").exists()
    assert names.LEASE_FINALIZER in json.dumps(cluster.plane.get("resourceclaims", "-A"))
    reader.follow("Remove it all")
    assert list(reader.unread) == ["Where to go next"]
    assert cluster.objects() - cluster.before == {
        ("CustomResourceDefinition", "", "network-attachment-definitions.k8s.cni.cncf.io"),
        ("APIService", "", "v1.k8s.cni.cncf.io"),
    }
    folders = "/var/lib/moorline /run/cdi /var/lib/kubelet/plugins /var/lib/kubelet/plugins_registry"
    assert cluster.node.run("find", *folders.split(), "-not", "-type", "d") == ""
    answers = {status for account, _, _, status in cluster.plane.requests() if account == "moorline-uninstall"}
    assert 200 in answers and 403 not in answers
    until(lambda: cluster.node.task_count() == 0)


def test_the_manual_gives_the_same_command():
    assert re.search(f"(?m)^{UNINSTALL}$", (ROOT / "docs/tasks/uninstall.md").read_text())
