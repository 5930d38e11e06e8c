"""`moorline uninstall` on a real API server, in the cases that the tutorial's cluster does not have."""

import json

import pytest

from moorline_model import kinds, names
from tests.support import multus
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.programs import ROOT
from tests.support.waiting import until

NET = "10.1.0.0/24"
MADE_HERE = {names.PUBLISHER_LABEL: "agent"}


@pytest.fixture
def site(own_plane):
    """A site whose node is down, so that no pod ever stops."""
    plane = own_plane
    plane.kubectl("apply", "-k", ROOT / "deploy/cluster")
    plane.kubectl("delete", "mutatingwebhookconfiguration", "moorline")  # no agent runs to serve it
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plane.apply(o.node("n1", labels={"kubernetes.io/os": "linux"}))
    down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    plane.kubectl("patch", "node", "n1", "--subresource=status", "-p", json.dumps(down))
    plane.start_scheduler()
    return plane


def uninstall(plane, *flags):
    return moorline("uninstall", "--kubeconfig", plane.kubeconfig, *flags)


def hold(plane, name, owner=None):
    """Makes a running pod with an allocated claim, as the agent leaves them."""
    pod, claim = o.pod(name, nodeName="n1", labels={"app": name}), o.claim(name, o.network(o.macvlan(NET)))
    pod["metadata"]["finalizers"] = [names.UNRECORDED_FINALIZER]
    if owner:  # of a kind that the cluster lacks, so the garbage collector leaves the pod alone
        reference = {"apiVersion": "example.com/v1", "kind": owner, "name": name, "uid": "1", "controller": True}
        pod["metadata"]["ownerReferences"] = [reference]
    claim["metadata"] |= {"finalizers": [names.LEASE_FINALIZER], "annotations": {names.MADE_FOR: name}}
    plane.apply(pod, claim)
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    plane.kubectl("patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": ready}))
    request = claim["spec"]["devices"]["requests"][0]["name"]
    result = {"request": request, "driver": names.DRIVER, "pool": "n1", "device": "eth0"}
    consumer = {"resource": "pods", "name": name, "uid": plane.get("pod", name)["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
    plane.kubectl("patch", "resourceclaim", name, "--subresource=status", "-p", json.dumps({"status": status}))


def is_evicted(plane, name):
    return "deletionTimestamp" in plane.get("pod", name)["metadata"]


def test_it_changes_nothing_while_a_pod_would_be_lost_and_keeps_to_budgets(site):
    hold(site, "web", "Function")
    assert uninstall(site, "--dry-run").stdout == "would evict pod default/web\nNothing was changed.\n"
    hold(site, "guest", "VirtualMachineInstance")
    refused = uninstall(site)
    assert refused.returncode == 1 and "pod default/guest runs the VM guest" in refused.stderr
    assert not is_evicted(site, "web") and site.get("deployment", "-n", names.NAMESPACE, "moorline-agent")
    site.kubectl("delete", "pod", "guest", "--wait=false")

    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    site.apply(o.make("policy/v1", "PodDisruptionBudget", "web", spec=budget))
    until(lambda: site.get("poddisruptionbudget", "web")["status"].get("currentHealthy") == 1)
    stopped = uninstall(site, "--timeout-seconds", 1)
    assert stopped.returncode == 1 and "pod default/web cannot be evicted (" in stopped.stderr
    assert not is_evicted(site, "web") and site.get("daemonset", "-n", names.NAMESPACE, "moorline-node-driver")

    site.kubectl("delete", "poddisruptionbudget", "web")
    finished = uninstall(site)
    assert finished.returncode == 0 and "node n1 is down, so it keeps Moorline's files" in finished.stdout
    assert is_evicted(site, "web") and site.get("resourceclaims") == []
    assert not [pod for pod in site.get("pods") if pod["metadata"].get("finalizers")]


def test_it_removes_what_the_services_wrote_and_keeps_what_is_others(site):
    multus.install_crds(site)

    def reservation(address, podref, labels, finalizers=()):
        made = o.make(kinds.WHEREABOUTS, kinds.IP_RESERVATION.name, address, namespace="kube-system")
        made["metadata"] |= {"labels": labels, "finalizers": list(finalizers)}
        return made | {"spec": {"podref": podref}}

    def pool(name, labels, **allocations):
        made = multus.pool(name, name.replace("-", "/"), namespace="kube-system")
        made["metadata"]["labels"] = labels
        made["spec"]["allocations"] = {key.removeprefix("at"): entry for key, entry in allocations.items()}
        return made

    theirs, ours = {"id": "4f1c", "podref": "default/db-0"}, {"id": names.POOL_ENTRY, "podref": "default/db-0"}
    subnet, cordoned, by_hand = o.subnet("net", NET), o.node("n2"), o.node("n3")
    subnet["metadata"]["finalizers"] = [names.SUBNET_FINALIZER]
    cordoned["metadata"]["annotations"] = {names.REMOVING: "2027-01-01T00:00:00Z"}
    published = o.nics("n1")
    published["metadata"]["labels"] = MADE_HERE
    site.apply(
        pool("10.1.0.0-24", MADE_HERE, at1=theirs, at2=ours, at3={"id": "moorline-elsewhere", "podref": ""}),
        pool("10.2.0.0-24", MADE_HERE, at1=ours),
        pool("10.3.0.0-24", {}),
        reservation("10.1.0.1", "default/db-0", MADE_HERE, [names.LEASE_FINALIZER]),
        reservation("10.1.0.2", "default/db-0", MADE_HERE, [names.LEASE_FINALIZER]),
        reservation("10.9.0.1", "default/other", {}),
        *(node | {"spec": {"unschedulable": True}} for node in (cordoned, by_hand)),
        *(o.make("v1", "ConfigMap", name, namespace=names.NAMESPACE) for name in ("moorline-addresses-kept-0", "mine")),
        subnet,
        published,
        o.devices("n1"),
    )
    for _ in range(2):  # the second run finds nothing to do
        result = uninstall(site)
        assert result.returncode == 0, result.stderr

    def found(kind, *more):
        return {each["metadata"]["name"]: each for each in site.get(kind, *more)}

    pools, reservations = found("ippools", "-A"), found(kinds.IP_RESERVATION.plural, "-A")
    assert {name: each["spec"]["allocations"] for name, each in pools.items()} == {
        "10.1.0.0-24": {"1": theirs},
        "10.3.0.0-24": {},
    }
    assert list(reservations) == ["10.1.0.1", "10.9.0.1"]
    for each in (*pools.values(), *reservations.values()):
        assert not each["metadata"].get("finalizers") and not each["metadata"].get("labels")
    assert [name for name, node in found("nodes").items() if node["spec"].get("unschedulable")] == ["n3"]
    assert found("configmaps", "-n", names.NAMESPACE).keys() == {"mine", "kube-root-ca.crt", "moorline-leaf-config"}
    assert [each["spec"]["driver"] for each in site.get("resourceslices")] == [o.GPU]
    assert site.get("subnets") == site.get("daemonsets", "-A") == site.get("validatingwebhookconfigurations") == []


def test_it_acts_only_on_a_cluster_that_was_named():
    result = moorline("uninstall")
    assert result.returncode == 2 and "--kubeconfig" in result.stderr
