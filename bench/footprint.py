"""An agent's memory and start on a large real cluster, and the time that a large `plan` takes."""

import asyncio
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

from bench import rig
from bench.planes import preload
from bench.results import Figure, progress
from moorline_cli.local.stack import Stack
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import MOORLINE
from tests.support.waiting import eventually


def _cpu(plane: ControlPlane) -> float:
    return sum(rig.cpu_seconds(child.process.pid) for child in plane.children.values())


async def _agent(nodes: int, pods: int) -> list[Figure]:
    """The pods are copies of one that went through the API server, with its defaults and managed fields."""
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder, "plane")) as plane:
        labels = {"app": "web", "tier": "edge", "pod-template-hash": "5d9c7b8f6"}
        plane.apply(o.pod("model", labels=labels, requests={"cpu": "10m", "memory": "32Mi"}, nodeName="node-0"))
        model = json.loads(plane.kubectl("get", "pod", "model", "-o", "json", "--show-managed-fields"))
        del model["metadata"]["annotations"]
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
            started, before = time.perf_counter(), _cpu(plane)
            stack.start_real("site", plane.kubeconfig, simulate_nodes=False)
            await stack.ready()
            seconds, agent = time.perf_counter() - started, stack.services["agent-site"].process.pid
            split = f"CPU seconds: API server and etcd {_cpu(plane) - before:.0f}, agent {rig.cpu_seconds(agent):.0f}"
            plane.apply(o.pod("next", schedulerName="moorline"))
            await eventually(lambda: "nodeName" in plane.get("pod", "next")["spec"])
            status = Path(f"/proc/{agent}/status").read_text()
    name = f"agent with {nodes:,} nodes and {pods:,} pods"
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    return [
        Figure(f"{name}, peak memory", peak, "MB", "under", 1000),
        Figure(f"{name}, ready in", seconds, "s", "under", 30, split),
    ]


def _plan(nodes: int, pods: int) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "all.yaml")
        file.write_text(o.as_yaml(list(rig.hosts(nodes)), rig.subnets(), rig.templates(), rig.pods(pods)))
        started = time.perf_counter()
        printed = subprocess.run([*MOORLINE, "plan", "-o", "json", "-f", file], capture_output=True, check=True).stdout
        seconds = time.perf_counter() - started
    attached = [(pod["node"], each) for pod in json.loads(printed)["pods"] for each in pod["attachments"]]
    given = {thing for node, each in attached for thing in ((node, each["vlan"]), *each["addresses"])}
    if len(given) != 3 * pods:
        raise SystemExit(f"plan gave {len(given)} different VLAN ids and addresses to {pods} pods")
    return Figure(
        f"plan of {pods:,} pods on {nodes:,} nodes", seconds, "s", "under", 15, "the whole command, from YAML"
    )


async def measure(*, quick: bool) -> list[Figure]:
    planned = await asyncio.to_thread(_plan, *((20, 40) if quick else (5000, 10_000)))
    return [*await _agent(*((10, 300) if quick else (5000, 150_000))), planned]
