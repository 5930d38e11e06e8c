"""The released `single-cluster`, with pods that ping, is upgraded on a real kubelet by the changelog's steps.

It builds a second image and takes minutes, so only `make test-upgrade` runs it.
"""

import contextlib
import os
import re

import pytest

from moorline_model import names
from tests.deploy.cluster import NIC, Cluster
from tests.support import objects as o
from tests.support.namespaces import addresses_of, interfaces, neighbour, pinging
from tests.support.programs import ROOT
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(1800)
RELEASED, REPOSITORY, NET = "0c92594", "registry.example.com/moorline", "10.1.0.0/24"
RUNNABLE = {
    "schedulerName": "moorline",
    "terminationGracePeriodSeconds": 1,
    "containers": [{"name": "main", "image": "busybox:1.37", "command": ["sleep", "3600"]}],
}
MOORLINE = "kubectl -n moorline-hub exec deployment/moorline-ui -- moorline"


@pytest.fixture
def cluster(_engine, tmp_path):
    with Cluster.running(_engine, tmp_path) as running:
        yield running


def install_the_release(cluster, folder):
    """As its own manual says. Returns the user's overlay, which names the checkout by the link `moorline`."""
    old, overlay = folder / "released", folder / "overlay"
    cluster.shell(f"mkdir {old} {overlay} && git archive {RELEASED} | tar -x -C {old}")
    cluster.shell(f"docker build --build-arg BUILD_IMAGE --build-arg BASE_IMAGE --tag {REPOSITORY}:0.1.0 {old}")
    cluster.load(f"{REPOSITORY}:0.1.0", f"{REPOSITORY}:0.1.0")
    cluster.load(cluster.engine.images["NATS_IMAGE"], "docker.io/library/nats:2.14.5-alpine")
    (text,) = re.findall(r"(?s)```yaml\n(# kustomization.yaml\n.*?)```", (old / "docs/deploying.md").read_text())
    text = text.replace("your-repository/moorline", REPOSITORY).replace("eth1 eth2", NIC)
    (overlay / "kustomization.yaml").write_text(text)
    (folder / "moorline").symlink_to(old)
    cluster.shell(f"kubectl apply -k {overlay}")
    cluster.when_settled()
    return overlay


def start_pods(cluster):
    workloads = [o.workload("Deployment", "web", "net", replicas=2), o.workload("StatefulSet", "db", "net")]
    for workload in workloads:
        workload["spec"]["template"]["spec"] |= RUNNABLE
    bare = o.pod("bare", "net")
    bare["spec"] |= RUNNABLE
    subnet, template = (
        o.subnet("net", NET, rangeEnd="10.1.0.99"),
        o.template("net", o.network(o.macvlan(NET, parent=NIC))),
    )
    cluster.plane.apply(subnet, template, *workloads, bare)
    until(lambda: len(cluster.plane.get("pods")) == 4)
    cluster.shell("kubectl wait pods --all --for=condition=Ready --timeout=3m")


def running(cluster):
    """Each pod's sandbox, restarts, addresses and MAC."""
    found = {}
    for pod in cluster.plane.get("pods"):
        sandbox = cluster.node.sandbox(name := pod["metadata"]["name"])
        link = interfaces(sandbox[1])["net1"]
        found[name] = (
            sandbox,
            pod["status"]["containerStatuses"][0]["restartCount"],
            addresses_of(link),
            link["address"],
        )
    return found


def commands(page, after):
    return re.search(rf"(?s){re.escape(after)}.*?```sh\n(.*?)```", (ROOT / page).read_text())[1]


def test_pods_keep_their_addresses_and_their_traffic(cluster, tmp_path):
    overlay = install_the_release(cluster, tmp_path)
    start_pods(cluster)
    before = running(cluster)
    cluster.shell(f"make image IMAGE={REPOSITORY}:new")
    cluster.load(f"{REPOSITORY}:new", f"{REPOSITORY}:new")

    with neighbour("10.1.0.200/24", wire="far-end"), contextlib.ExitStack() as traffic:
        for (_, pid), *_ in before.values():
            traffic.enter_context(pinging(pid, "10.1.0.200", seconds=900))
        os.remove(tmp_path / "moorline")
        (tmp_path / "moorline").symlink_to(ROOT)
        cluster.shell(f"sed -i 's/newTag: 0.1.0/newTag: new/' {overlay}/kustomization.yaml")
        print(cluster.shell(f"cd {overlay}\n{commands('CHANGELOG.md', 'For `deploy/single-cluster`')}"))
        cluster.when_settled()
        assert running(cluster) == before
        ours = cluster.plane.get("pods", "-A", "-l", "app.kubernetes.io/part-of=moorline")
        images = {pod["spec"]["containers"][0]["image"] for pod in ours if pod["status"]["phase"] == "Running"}
        assert images == {f"{REPOSITORY}:new", "nats:2.15.1-alpine"}
        assert "Compared 4 leases" in cluster.shell(f"{MOORLINE} audit")
        assert "db-0" in cluster.shell(f"{MOORLINE} who {before['db-0'][2][0].partition('/')[0]}")
        assert cluster.plane.get("subnet", "net")["status"].items() >= {"used": 4, "observedGeneration": 1}.items()
        assert os.listdir(cluster.node.path(cluster.node.configs)) == ["10-primary.conflist"]

        values = f"image: {{repository: {REPOSITORY}, tag: new}}\nnodeDriver: {{settings: {{parent: {NIC}}}}}\n"
        (tmp_path / "values.yaml").write_text(values + "scaling: {enabled: true}\n")
        adoption = commands("docs/tasks/upgrade.md", "From Kustomize to Helm")
        cluster.shell(adoption.replace("values.yaml", str(tmp_path / "values.yaml")))
        cluster.when_settled()
        assert running(cluster) == before

    cluster.shell("kubectl delete pod bare && kubectl rollout restart deployment/web statefulset/db")
    cluster.shell("kubectl rollout status deployment/web && kubectl rollout status statefulset/db")
    until(lambda: len(cluster.plane.get("pods")) == 3)
    after = running(cluster)
    assert after["db-0"][2] == before["db-0"][2] and after["db-0"][0] != before["db-0"][0]
    assert len({addresses[0] for _, _, addresses, _ in after.values()}) == 3
    assert " 0 warnings" in cluster.shell(f"{MOORLINE} doctor --only bus")

    cluster.shell(commands("docs/tasks/uninstall.md", "## With Helm"))
    assert [each for each in cluster.objects() if "moorline" in "".join(each)] == []
    assert names.LEASE_FINALIZER not in cluster.plane.kubectl("get", "resourceclaims", "-o", "json")
