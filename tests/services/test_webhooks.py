"""The webhook that adds claim references, and how an agent gets the API server to call and trust it."""

import json
import signal
import subprocess

import pytest
import yaml

from moorline_agent.webhooks import configurations
from moorline_cli.commands.doctor.run import examine_cluster
from moorline_model import kinds, names
from tests.services.test_real_clusters import NET, bound, reason
from tests.support import objects as o
from tests.support.fleet import MOORLINE
from tests.support.programs import ROOT
from tests.support.waiting import eventually, until

OURS = {"schedulerName": names.SCHEDULER}
CONFIGURATIONS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"


def real_node(plane):
    plane.apply(o.node("n1"), o.nics("n1"), o.template("net", o.network(o.macvlan(NET))))
    version = json.dumps({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}})
    plane.kubectl("patch", "node", "n1", "--subresource=status", "-p", version)


def references(pod):
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    return {container["name"]: container["resources"].get("claims") for container in containers}


@pytest.mark.parametrize("kind", [kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS], ids=lambda kind: kind.name)
def test_deploy_has_the_same_webhooks_as_the_agent(kind):
    objects = yaml.safe_load_all((ROOT / "deploy/cluster/webhooks.yaml").read_text())
    (shipped,) = (each for each in objects if each["kind"] == kind.name)
    service = {"name": "moorline-webhooks", "namespace": names.NAMESPACE, "port": 9443}
    assert shipped["webhooks"] == configurations.webhooks(kind, lambda path: {"service": service | {"path": path}})
    assert shipped["metadata"]["name"] == names.WEBHOOKS


async def test_every_container_lists_the_network_claims_and_gets_no_other_device(plane, fleet_of):
    real_node(plane)
    mixed = o.network(o.macvlan(NET))
    mixed["requests"].insert(0, o.want("card"))
    plane.apply(o.device_class(), o.template("gpu", {"requests": [o.want()]}), o.template("mixed", mixed))
    plane.apply(o.claim("direct", o.network(o.macvlan())))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}, webhook_host="") as fleet:
        pod = o.pod("p", "net", "gpu", "mixed", "later", claims=["direct"], **OURS)
        pod["spec"]["initContainers"] = [{"name": "init", "image": "app"}]
        pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}, {"name": "mixed", "request": "card"}]
        plane.apply(pod, o.pod("theirs", "net"))
        net, later, direct = {"name": "net"}, {"name": "later", "request": "moorline"}, {"name": "direct"}
        assert references(plane.get("pod", "p")) == {
            "init": [net, {"name": "mixed", "request": "net1"}, later, direct],
            "main": [{"name": "gpu"}, {"name": "mixed", "request": "card"}, net, later, direct],
        }
        assert references(plane.get("pod", "theirs")) == {"main": None}

        plane.kubectl("delete", "mutatingwebhookconfiguration", names.OUTSIDE_WEBHOOKS)
        await eventually(lambda: len(plane.get(CONFIGURATIONS)) == 2)
        (check,) = (each for each in await examine_cluster(plane.kubeconfig) if each.check == "webhooks")
        assert check.status == "ok"
        fleet.kill("agent-site")
        (check,) = (each for each in await examine_cluster(plane.kubeconfig) if each.check == "webhooks")
        assert check.status == "failed" and "failed calling webhook" in check.message


async def test_without_the_webhook_a_real_node_takes_only_pods_that_list_their_claims(plane, fleet_of):
    real_node(plane)
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as fleet:
        by_hand = o.pod("by-hand", "net", **OURS)
        by_hand["spec"]["containers"][0]["resources"]["claims"] = [{"name": "net"}]
        plane.apply(o.pod("unlisted", "net", **OURS), by_hand)
        await fleet.apply(o.pod("submitted", "net", initContainers=[{"name": "init", "image": "app"}]))
        await eventually(lambda: bound(plane).keys() == {"by-hand", "submitted"})
        await eventually(lambda: "container main does not list the pod's network claim" in reason(plane, "unlisted"))
        assert references(plane.get("pod", "submitted")) == {"init": [{"name": "net"}], "main": [{"name": "net"}]}


async def test_a_controllers_pod_that_is_older_than_the_webhook_is_deleted_and_no_other(plane, fleet_of):
    def owned(name):
        pod = o.pod(name, "net", **OURS)
        holder = plane.get("resourceclaimtemplate", "net")
        owner = {key: holder[key] for key in ("apiVersion", "kind")} | {"name": "net", "uid": holder["metadata"]["uid"]}
        pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return pod

    def pods():
        return {pod["metadata"]["name"] for pod in plane.get("pods")}

    real_node(plane)
    plane.apply(owned("early"), o.pod("bare", "net", **OURS))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}, webhook_host=""):
        await eventually(lambda: pods() == {"bare"})
        await eventually(lambda: "ClaimUnlisted" in {event["reason"] for event in plane.get("events")})
        plane.apply(owned("replacement"))
        await eventually(lambda: bound(plane).keys() == {"replacement"})
        assert "adds only to new pods" in reason(plane, "bare")


def test_up_registers_the_webhooks_while_it_runs_unless_the_api_server_cannot_reach_it(own_plane):
    plane = own_plane

    def run_up(*flags):
        command = [*MOORLINE, "up", "--nats-port", "0", "--kubeconfig", plane.kubeconfig, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as up:
            try:
                assert any("is ready at" in line for line in up.stdout)
                registered = len(plane.get(CONFIGURATIONS))
            finally:
                up.send_signal(signal.SIGINT)
            complaints = up.stderr.read()
        assert (up.returncode, plane.get(CONFIGURATIONS)) == (0, [])
        return registered, complaints

    assert run_up() == (2, "")
    server = plane.children["kube-apiserver"]
    (egress := plane.folder / "egress.json").write_text(json.dumps(_NO_WAY_OUT))
    server.process.kill()
    server.process.wait()
    server.command.append(f"--egress-selector-config-file={egress}")
    server.start()
    until(lambda: plane.serves("/readyz"))
    registered, complaints = run_up()
    assert (
        registered == 0 and "without admission webhooks: the API server cannot reach https://127.0.0.1:" in complaints
    )


_NO_WAY_OUT = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": "controlplane",
            "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "/absent"}}},
        }
    ],
}
