"""An agent's memory and start on a large real cluster, and the time that its standby takes to replace it."""

import asyncio
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

from bench import rig
from bench.planes import cpu_seconds, preload, until_at_rest
from bench.results import Figure, progress
from moorline_cli.local.stack import Stack
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from tests.support import objects as o
from tests.support.control_plane import ControlPlane

_PATIENCE_SECONDS = 180


async def _agent(nodes: int, pods: int) -> list[Figure]:
    """The pods are copies of one that went through the API server, with its defaults and managed fields."""
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder, "plane")) as plane:
        labels = {"app": "web", "tier": "edge", "pod-template-hash": "5d9c7b8f6"}
        plane.apply(
            o.pod(
                "model",
                labels=labels,
                requests={"cpu": "10m", "memory": "32Mi"},
                nodeName="node-0",
                schedulerName=names.SCHEDULER,
            )
        )
        model = json.loads(plane.kubectl("get", "pod", "model", "-o", "json", "--show-managed-fields"))
        del model["metadata"]["annotations"], model["metadata"]["uid"]
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
        model["metadata"]["ownerReferences"] = [owner]
        plane.kill("kube-controller-manager")
        await preload(plane, rig.hosts(nodes))
        copies = (
            model
            | {
                "metadata": model["metadata"] | {"name": f"web-{n}"},
                "spec": model["spec"] | {"nodeName": f"node-{n % nodes}"},
            }
            for n in range(pods - 1)
        )
        await preload(plane, copies)
        progress(f"the API server has {nodes} nodes and {pods} pods")
        with Stack.inside(Path(folder, "stack")) as stack:
            await stack.start_nats(0)
            stack.start_hub(1, None)
            await stack.ready()
            started, before = time.perf_counter(), cpu_seconds(plane)
            stack.start_real("site", plane.kubeconfig, simulate_nodes=False)
            await stack.ready()
            seconds, agent = time.perf_counter() - started, stack.services["agent-site"].process.pid
            of_plane = cpu_seconds(plane) - before
            split = f"CPU seconds: API server and etcd {of_plane:.0f}, agent {rig.cpu_seconds(agent):.0f}"
            progress("starting a standby")
            standby = stack.start("standby", "agent", "--cluster", "site", "--kubeconfig", plane.kubeconfig).process.pid
            await until_at_rest(plane, standby, seconds=3)
            leader_peak = _peak_megabytes(agent)
            progress("killing the leader")
            async with RestClient.open(plane.kubeconfig) as client:
                takeover = await _takeover_seconds(client, stack.services["agent-site"].process)
            standby_peak = _peak_megabytes(standby)
    name = f"agent with {nodes:,} nodes and {pods:,} pods"
    return [
        Figure(f"{name}, ready from a cold start in", seconds, "s", note=split),
        Figure("from the Lease to a standby's first binding", takeover, "s", "under", 3, "after kill -9 of the leader"),
        Figure(
            "peak memory", max(leader_peak, standby_peak), "MB", "under", 1000, f"the first leader {leader_peak:.0f}"
        ),
    ]


def _peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


async def _takeover_seconds(client: RestClient, leader: subprocess.Popen[bytes]) -> float:
    """Kills the leader, and returns the time from when the Lease has a new holder until a waiting pod is bound."""
    lease_key = names.NAMESPACE, names.AGENT
    holder = (await client.get(kinds.LEADER_LEASE, lease_key)).spec.holder_identity
    leader.kill()
    leader.wait()
    pod = await client.create(kinds.POD, o.pod("next", namespace="default", schedulerName=names.SCHEDULER))
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while (await client.get(kinds.LEADER_LEASE, lease_key)).spec.holder_identity == holder:
            await asyncio.sleep(0.02)
        started = time.perf_counter()
        while not (await client.get(kinds.POD, pod.key)).spec.node_name:
            await asyncio.sleep(0.02)
    return time.perf_counter() - started


async def measure(*, quick: bool) -> list[Figure]:
    return await _agent(*((10, 300) if quick else (5000, 150_000)))
