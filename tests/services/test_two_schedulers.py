"""Moorline beside the real kube-scheduler, with and without its webhooks."""

import asyncio
import json
from collections import Counter

import pytest

from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from tests.services.test_real_clusters import bound
from tests.support import objects as o
from tests.support.programs import ROOT
from tests.support.waiting import eventually

ONE_GPU = {"requests": [o.want()]}
OURS = {"schedulerName": names.SCHEDULER}


def gpu_node(name, count, **settings):
    return [o.node(name, **settings), o.devices(name, *(o.device(f"gpu-{n}") for n in range(count)))]


@pytest.fixture
def plane(own_plane):
    own_plane.apply(o.device_class(), o.template("gpu", ONE_GPU))
    return own_plane


async def test_with_the_webhooks_200_pods_of_each_scheduler_never_get_a_gpu_or_cpu_twice(plane, fleet_of):
    """The API server calls the standby, so each ruling goes on to the leader."""
    nodes = [f"n{n}" for n in range(10)]
    plane.apply(*o.flat([gpu_node(name, 8, cpu=10) for name in nodes]))
    address = plane.webhook_address()
    plane.kubectl("apply", "-f", ROOT / "deploy/cluster/webhooks.yaml")
    plane.start_scheduler()
    async with fleet_of(real={"site": plane.kubeconfig}, simulate_nodes=False) as fleet:
        fleet.kill("agent-site")
        site = "agent", "--cluster", "site", "--kubeconfig", plane.kubeconfig
        fleet.child("agent-site").command += ["--webhook-listen", "127.0.0.1:0"]
        plane.kubectl("delete", "lease", "-n", names.NAMESPACE, "moorline-agent")
        fleet.child("agent-site").start()
        await fleet.stack.ready()
        fleet.stack.start("standby", *site, "--webhook-listen", address)
        probe = json.dumps(o.pod("probe", "gpu", **OURS))
        await eventually(lambda: not plane.attempt("create", "--dry-run=server", "-f", "-", text=probe).returncode)

        pods = [
            o.pod(
                f"{scheduler[0]}{n}",
                *["gpu"] * (n % 2),
                requests={} if n % 2 else {"cpu": "1"},
                schedulerName=scheduler,
            )
            for n in range(200)
            for scheduler in (names.SCHEDULER, "default-scheduler")
        ]
        async with RestClient.open(plane.kubeconfig) as client:
            before = {kind: (await client.list(kind)).version for kind in (kinds.CLAIM, kinds.POD)}
            for start in range(0, len(pods), 16):
                bodies = (
                    pod | {"metadata": pod["metadata"] | {"namespace": "default"}} for pod in pods[start : start + 16]
                )
                await asyncio.gather(*(client.create(kinds.POD, body) for body in bodies))

            def all_are_decided():
                conditions = (pod["status"].get("conditions") for pod in plane.get("pods"))
                return len(bound(plane)) >= 80 + 100 and all(conditions)

            await eventually(all_are_decided, 180)
            assert await most_holders_ever(client, before[kinds.CLAIM]) == 1
        placed = bound(plane)
        cpus = Counter(node for name, node in placed.items() if int(name[1:]) % 2 == 0)
        assert cpus == dict.fromkeys(nodes, 10) and len(placed) == 180 and len(plane.get("pods")) == 400
        assert {name[0] for name in placed} == {"m", "d"}
        rulings = {key[1]: value for key, value in fleet.metrics("standby").items() if "rulings" in key[0]}
        assert rulings["allowed"] and not rulings["unchecked"], rulings
        assert fleet.metrics("agent-site")["moorline_agent_gave_way_total",] == 0


async def most_holders_ever(client, version):
    """Replays every write to a claim since a version, and returns the most claims that held one device at once."""
    last = max(int(claim.metadata.resource_version) for claim in (await client.list(kinds.CLAIM)).objects)
    held, most = {}, 0
    while int(version) < last:
        async for claim, deleted, version in client.watch(kinds.CLAIM, version):  # noqa: B020
            if claim:
                results = claim.status.allocation.devices.results if claim.status.allocation and not deleted else ()
                held[claim.uid] = [(result.pool, result.device) for result in results]
                most = max(most, *Counter(device for devices in held.values() for device in devices).values(), 0)
            if int(version) >= last:
                break
    return most


def allocation(pod, device):
    result = {"request": "r", "driver": o.GPU, "pool": "n1", "device": device}
    consumer = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    return json.dumps({"status": {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}})


def allocate_as_another_scheduler(plane, name, device, *flags):
    plane.apply(o.claim(name, ONE_GPU), o.pod(name, claims=[name], schedulerName="other"))
    patch = "--subresource=status", "--type=merge", "-p", allocation(plane.get("pod", name), device)
    return plane.attempt("patch", "resourceclaim", name, *patch, *flags).stderr


def bind_as_another_scheduler(plane, name, query=""):
    binding = o.make("v1", "Binding", name, target={"name": "n1"})
    path = f"/api/v1/namespaces/default/pods/{name}/binding{query}"
    return plane.attempt("create", "--raw", path, "-f", "-", text=json.dumps(binding)).stderr


async def test_rulings_and_that_others_go_on_when_the_agent_is_down(plane, fleet_of):
    plane.apply(*gpu_node("n1", 2, cpu=4))
    async with fleet_of(real={"site": plane.kubeconfig}, simulate_nodes=False, webhook_host="") as fleet:
        plane.apply(o.pod("ours", "gpu", requests={"cpu": "3"}, **OURS))
        await eventually(lambda: "ours" in bound(plane))
        assert "device gpu.example.com/n1/gpu-0 has been given" in allocate_as_another_scheduler(plane, "a", "gpu-0")
        assert allocate_as_another_scheduler(plane, "a", "gpu-0", "--dry-run=server") == ""
        assert allocate_as_another_scheduler(plane, "a", "gpu-1") == bind_as_another_scheduler(plane, "a") == ""
        plane.apply(o.pod("large", requests={"cpu": "2"}, schedulerName="other"))
        assert "lacks enough cpu" in bind_as_another_scheduler(plane, "large")

        fleet.kill("agent-site")
        plane.apply(o.pod("theirs", "gpu"), o.pod("no-claim", **OURS))
        plane.apply(o.pod("own", "gpu", namespace=names.NAMESPACE, **OURS))
        assert bind_as_another_scheduler(plane, "large") == allocate_as_another_scheduler(plane, "b", "gpu-0") == ""
        refused = plane.attempt("create", "-f", "-", text=json.dumps(o.pod("claiming", "gpu", **OURS)))
        assert "failed calling webhook" in refused.stderr


async def test_a_pod_that_has_not_started_gives_way_and_one_that_has_is_reported(plane, fleet_of):
    plane.apply(*gpu_node("n1", 4))
    async with fleet_of(real={"site": plane.kubeconfig}, simulate_nodes=False) as fleet:
        for name in ("started", "waiting"):
            plane.apply(o.pod(name, "gpu", **OURS))
            await eventually(lambda name=name: name in bound(plane))
        await fleet.apply(o.pod("submitted", "gpu"))
        await fleet.when(lambda pods: pods["submitted"].state == "placed")
        first = plane.get("pod", "submitted")["metadata"]["uid"]
        plane.kubectl("patch", "pod", "started", "--subresource=status", "-p", '{"status": {"phase": "Running"}}')
        for number in range(3):
            assert allocate_as_another_scheduler(plane, f"theirs-{number}", f"gpu-{number}") == ""

        def leaving():
            return {pod["metadata"]["name"] for pod in plane.get("pods") if "deletionTimestamp" in pod["metadata"]}

        await eventually(lambda: leaving() == {"waiting", "submitted"})
        await eventually(lambda: "gpu-1 was also given to another pod" in plane.kubectl("get", "events"))
        plane.kubectl("delete", "pods", "waiting", "submitted", "--force", "--wait=false")  # as the kubelet would

        def is_placed_again():
            again = [pod for pod in plane.get("pods") if pod["metadata"]["name"] == "submitted"]
            return again and again[0]["metadata"]["uid"] != first and again[0]["spec"].get("nodeName")

        await eventually(is_placed_again)
        await eventually(lambda: fleet.metrics("agent-site")["moorline_agent_double_allocations",] == 1)
        audit = await fleet.command("audit", "-o", "json")
        assert audit.returncode == 1 and [each["message"] for each in json.loads(audit.stdout)["findings"]] == [
            "device gpu.example.com/n1/gpu-0 of site is held by pod default/started and pod default/theirs-0"
        ]
        assert leaving() == set()
