"""From a pending pod to the replicas write, on a real API server."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from bench.results import Figure
from moorline_kube.rest import RestClient
from moorline_model import kinds
from tests.services.test_scaling import when_group
from tests.support import objects as o
from tests.support.cluster_api import ClusterApi, device_template
from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

NET = "10.1.0.0/24"
VLAN = o.template("vlan", o.network(o.vlan(300, NET)))


async def _waits(runs: int) -> dict[str, list[float]]:
    """No node ever comes, so each further pod for the VLAN needs one more replica."""
    seconds: dict[str, list[float]] = {"schedulerName: moorline": [], "moorline apply": []}
    api = ClusterApi()
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder, "plane")) as plane:
        api.install(plane)
        most = {"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "200"}
        plane.apply(api.group("g", most), device_template("g", "eth0"), VLAN)
        running = Fleet.running(
            Path(folder, "fleet"), o.subnet("net", NET), real={"site": plane.kubeconfig}, scaling=True
        )
        async with running as fleet, RestClient.open(plane.kubeconfig) as port:
            await when_group(fleet, "g", bool)
            kind = await port.served(kinds.GROUPS[0])
            for replicas in range(1, 2 * runs + 1):
                way, started = list(seconds)[replicas % 2], time.perf_counter()
                pod = o.pod(f"p{replicas}", "vlan", namespace="default", schedulerName="moorline")
                await (fleet.apply(VLAN, pod) if replicas % 2 else port.create(kinds.POD, pod))

                async def written(wanted: int = replicas) -> bool:
                    return (await port.get(kind, ("default", "g"))).spec.replicas == wanted

                await eventually(written)
                seconds[way].append(time.perf_counter() - started)
    return seconds


async def measure(*, quick: bool) -> list[Figure]:
    with contextlib.redirect_stdout(None):
        seconds = await _waits(1 if quick else 10)
    return [
        Figure(
            f"pod to replicas write, slowest, {way}",
            max(each),
            "s",
            "under",
            2,
            f"median {statistics.median(each):.2f} s",
        )
        for way, each in seconds.items()
    ]
