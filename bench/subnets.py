"""What ipam's CPU pays for many Subnets: to declare them, and then at rest."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from bench import rig
from bench.results import Figure, progress
from bench.rig import Rig
from moorline_cli.client import HubClient
from moorline_cli.local.stack import Stack
from moorline_common import messages as m
from moorline_common import subjects
from moorline_model.codec import Json, encode
from moorline_model.network.addresses import union
from tests.support import growth
from tests.support.control_plane import ControlPlane
from tests.support.planning import read
from tests.support.programs import ROOT


async def _declaring(
    stack: Stack, hub: HubClient, declare: Callable[[], Awaitable[None]], way: str, rest_seconds: float
) -> list[Figure]:
    ipam = stack.services["ipam"].process.pid
    progress(f"declaring {way}")
    before, started = rig.cpu_seconds(ipam), time.perf_counter()
    await declare()
    seconds, spent = time.perf_counter() - started, rig.cpu_seconds(ipam) - before
    grants = (await hub.call(subjects.BOOKS, m.Empty())).grants[""].values() if stack.clusters else ()
    if sum(addresses.size for addresses in grants) != union(grants).size:
        raise SystemExit("two clusters were granted the same address")
    await asyncio.sleep(rest_seconds / 3)
    before, started = rig.cpu_seconds(ipam), time.perf_counter()
    await asyncio.sleep(rest_seconds)
    share = 100 * (rig.cpu_seconds(ipam) - before) / (time.perf_counter() - started)
    return [
        Figure(f"ipam's CPU to declare {way}", spent, "s", "under", 30, f"it takes {seconds:.1f} s"),
        Figure("and then at rest, of a core", share, "%", "under", 2),
    ]


async def _applied(subnets: list[Json], clusters: int, rest_seconds: float) -> list[Figure]:
    """Counts until every cluster has a grant in every Subnet."""
    manifests = read(subnets)
    async with Rig.running(clusters, clusters) as fleet:

        async def declare() -> None:
            if refused := [receipt for receipt in await fleet.hub.apply(manifests) if receipt.result != "created"]:
                raise SystemExit(f"not accepted: {refused[0]}")
            while any(len(report.clusters) < clusters for report in await fleet.hub.subnets()):
                await asyncio.sleep(0.5)

        way = f"{len(subnets):,} Subnets to {clusters} clusters"
        return await _declaring(fleet.stack, fleet.hub, declare, way, rest_seconds)


async def _as_custom_resources(subnets: list[Json], rest_seconds: float) -> list[Figure]:
    """Counts until each one's status says that it is ready."""
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder, "plane")) as plane:
        plane.kubectl(
            "apply", "-f", ROOT / "deploy/cluster/subnet-crd.yaml", "-f", ROOT / "deploy/cluster/vlan-pool-crd.yaml"
        )
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        with Stack.inside(Path(folder, "stack")) as stack:
            await stack.start_nats(0)
            stack.start_hub(1, plane.kubeconfig)
            await stack.ready()

            async def declare() -> None:
                listed = encode({"apiVersion": "v1", "kind": "List", "items": subnets}).decode()
                await asyncio.to_thread(plane.kubectl, "create", "--validate=false", "-f", "-", text=listed)
                while not all(each.get("status", {}).get("total") for each in plane.get("subnets")):
                    await asyncio.sleep(1)

            async with HubClient.at(stack.url) as hub:
                way = f"{len(subnets):,} Subnets as custom resources"
                return await _declaring(stack, hub, declare, way, rest_seconds)


async def measure(*, quick: bool) -> list[Figure]:
    count, clusters, rest_seconds = (30, 1, 0.1) if quick else (3000, 10, 30)
    subnets = [growth.rack_subnet(number) for number in range(count)]
    return [*await _applied(subnets, clusters, rest_seconds), *await _as_custom_resources(subnets, rest_seconds)]
