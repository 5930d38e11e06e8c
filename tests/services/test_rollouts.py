"""Deployments whose new pods need what the old ones hold, under the real Deployment controller."""

import json

import pytest

from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from tests.services.test_real_clusters import NET, leases
from tests.support import objects as o
from tests.support import site
from tests.support.fleet import moorline
from tests.support.waiting import eventually

REPLACE = f"{names.ROLLOUT}=replace"
FIXED = o.network(o.macvlan(addresses=[{"address": "10.1.0.200/24"}]))


@pytest.fixture
async def fleet(plane, fleet_of):
    plane.apply(o.node("n1"), o.node("n2"), o.template("vlan", o.network(o.vlan(310, NET))), o.template("fixed", FIXED))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as running:
        yield running


class Availability:
    """The fewest pods that were Ready at any moment, from a watch that misses no change."""

    def __init__(self, plane):
        self.plane, self.fewest = plane, None

    async def run(self):
        async with RestClient.open(self.plane.kubeconfig) as client:
            listing = await client.list(kinds.POD)
            ready = {pod.uid for pod in listing.objects if pod.is_ready}
            self.fewest = len(ready)
            async for pod, deleted, _ in client.watch(kinds.POD, listing.version):
                if pod:
                    is_up = pod.is_ready and not (deleted or pod.metadata.deletion_timestamp)
                    (ready.add if is_up else ready.discard)(pod.uid)
                    self.fewest = min(self.fewest, len(ready))


async def rolled_out(plane, replicas):
    """Returns the pods' names, once all are of the newest revision and Ready."""

    def check():
        deployment, found = plane.get("deployment", "gw"), site.pods(plane)
        status = deployment["status"]
        assert status.get("observedGeneration") == deployment["metadata"]["generation"], status
        assert status.get("updatedReplicas") == status.get("replicas") == len(found) == replicas, status
        return all(map(site.is_ready, found.values())) and set(found)

    return await eventually(check)


async def watched(plane, background):
    availability = Availability(plane)
    background(availability.run())
    await eventually(lambda: availability.fewest)
    return availability


async def pending_with(plane, words):
    def check():
        reasons = {
            name: site.condition(pod, "PodScheduled").get("message", "") for name, pod in site.pods(plane).items()
        }
        found = [name for name, reason in reasons.items() if words in reason]
        assert found, reasons
        return found[0]

    return await eventually(check)


def set_gates(plane, *gates):
    spec = {"readinessGates": [{"conditionType": gate} for gate in gates]}
    plane.kubectl("patch", "deployment", "gw", "--type=merge", "-p", json.dumps({"spec": {"template": {"spec": spec}}}))


async def test_a_rollout_says_what_it_needs_and_then_replaces_one_pod_at_a_time(plane, fleet, background):
    plane.apply(o.workload("Deployment", "gw", "vlan", replicas=2))
    old = await rolled_out(plane, 2)
    doctor = moorline("doctor", "--only", "cluster", "--kubeconfig", plane.kubeconfig, "-o", "json")
    (check,) = (each for each in json.loads(doctor.stdout)["cluster"] if each["check"] == "rollouts")
    assert check["status"] == "warning" and "default/gw" in check["message"] and names.ROLLOUT in check["remedy"]
    availability = await watched(plane, background)
    plane.kubectl("rollout", "restart", "deployment/gw")
    new = await pending_with(plane, f"an outage that its strategy forbids: the annotation {names.ROLLOUT}: replace")
    data, text = await site.explained(fleet, new)
    assert data["situation"] == "held-back" and "waits for an older revision" in text and min(old) in text
    assert availability.fewest == 2

    plane.apply(o.budget("gw", "gw", minAvailable=2))
    await eventually(lambda: plane.get("pdb", "gw")["status"]["currentHealthy"] == 2)
    plane.kubectl("annotate", "deployment", "gw", REPLACE)
    await pending_with(plane, "PodDisruptionBudget gw does not allow its eviction now")
    plane.apply(o.budget("everything", "", minAvailable=0, selector={}))
    await pending_with(plane, "several PodDisruptionBudgets")
    assert availability.fewest == 2
    plane.apply(o.budget("gw", "gw", minAvailable=1))
    plane.kubectl("delete", "pdb", "everything")
    assert old.isdisjoint(await rolled_out(plane, 2)) and availability.fewest == 1


@pytest.mark.parametrize("shares_a_claim", [False, True])
async def test_one_replica_with_a_fixed_address_restarts_under_its_namespaces_annotation(plane, fleet, shares_a_claim):
    deployment = o.workload("Deployment", "gw", "fixed")
    if shares_a_claim:
        deployment["spec"]["template"]["spec"]["resourceClaims"] = [{"name": "net", "resourceClaimName": "one"}]
        plane.apply(o.claim("one", FIXED))
    plane.kubectl("annotate", "namespace", "default", REPLACE)
    plane.apply(deployment)
    old = await rolled_out(plane, 1)
    plane.kubectl("rollout", "restart", "deployment/gw")
    (new,) = await rolled_out(plane, 1)
    assert new not in old and leases(plane)[new]["attachments"][0]["addresses"][0]["address"] == "10.1.0.200/24"
    plane.kubectl("annotate", "namespace", "default", f"{names.ROLLOUT}-")


async def test_a_revision_that_never_gets_ready_takes_down_one_pod_and_undo_recovers(plane, fleet, background):
    deployment = o.workload("Deployment", "gw", "vlan", replicas=2, strategy={"rollingUpdate": {"maxSurge": 2}})
    plane.apply(deployment)
    plane.kubectl("annotate", "deployment", "gw", REPLACE)
    old = await rolled_out(plane, 2)
    availability = await watched(plane, background)
    set_gates(plane, "example.com/never")
    await eventually(
        lambda: sum(pod["status"]["phase"] == "Running" for name, pod in site.pods(plane).items() if name not in old)
    )
    site.restart_agent(fleet, plane)
    plane.apply(o.pod("after-the-restart", schedulerName=names.SCHEDULER, readinessGates=[{"conditionType": "a.b/c"}]))
    await eventually(lambda: "nodeName" in site.pods(plane)["after-the-restart"]["spec"])
    plane.kubectl("delete", "pod", "after-the-restart")
    await pending_with(plane, "their successors available")
    assert len(old & site.pods(plane).keys()) == 1

    plane.kubectl("annotate", "deployment", "gw", f"{names.ROLLOUT}-")
    plane.kubectl("rollout", "undo", "deployment/gw")
    assert len(old & await rolled_out(plane, 2)) == 1 and availability.fewest == 1


async def test_what_an_older_pod_frees_goes_to_the_newest_revision(plane, fleet):
    """The old ReplicaSet has a pending pod, which is older than the new one and so ahead of it in the queue."""
    plane.apply(o.workload("Deployment", "gw", "vlan", replicas=3))
    await pending_with(plane, "VLAN 310 on eth0 is taken")
    old = await eventually(
        lambda: len(ready := [name for name, pod in site.pods(plane).items() if site.is_ready(pod)]) == 2 and ready
    )
    plane.kubectl("rollout", "restart", "deployment/gw")
    new = await pending_with(plane, "older revision")
    plane.kubectl("delete", "pod", old[0], "--force", "--grace-period=0")
    await site.running(plane, new, old[1])


async def test_the_old_revisions_stand_in_for_an_evicted_pod_preempts_nobody(plane, fleet):
    deployment = o.workload("Deployment", "gw", "vlan")
    deployment["spec"]["template"]["spec"]["priorityClassName"] = "system-cluster-critical"
    plane.apply(o.pod("bystander", "vlan", schedulerName=names.SCHEDULER))
    await site.running(plane, "bystander")
    plane.apply(deployment)
    plane.kubectl("annotate", "deployment", "gw", REPLACE)
    await eventually(lambda: sum(map(site.is_ready, site.pods(plane).values())) == 2)
    set_gates(plane, "example.com/never")
    await pending_with(plane, "VLAN 310 on eth0 is taken")
    await site.running(plane, "bystander")
    assert fleet.metrics("agent-site")["moorline_agent_evictions_total", "preemption"] == 0


async def test_a_missing_replica_uses_up_max_unavailable_and_the_annotation_still_helps(plane, fleet):
    strategy = {"rollingUpdate": {"maxUnavailable": 1}}
    plane.apply(o.workload("Deployment", "gw", "vlan", replicas=3, strategy=strategy))

    def ready():
        return {name for name, pod in site.pods(plane).items() if site.is_ready(pod)}

    old = await eventually(lambda: len(found := ready()) == 2 and found)
    plane.kubectl("rollout", "restart", "deployment/gw")
    await pending_with(plane, "an outage that its strategy forbids")
    plane.kubectl("annotate", "deployment", "gw", REPLACE)
    await eventually(lambda: len(ready() - old) == 2)
